-- Before format 7, a dedupe entry held a copy of its call's outcome, and kept that outcome's folders.
-- In:  after (a cursor), except at first
-- Out: a list that holds the cursor to go on from, unless these were the last

local Batch = require('batch')
local Db = require('db')
local Dedupe = require('dedupe')
local Keys = require('keys')
local Replies = require('replies')

local CONFIRMED = 'This was already done: an earlier call with the same arguments is confirmed'

local function shorten(entry)
  local outcome = entry.outcome
  if outcome then
    for _, folder in ipairs(outcome.folders or {}) do
      Db.call('ZADD', Keys.folder_holds, 'XX', Batch.now, folder)
    end
    outcome.confirmed = outcome.confirmed or string.sub(outcome.content or '', 1, #CONFIRMED) == CONFIRMED or nil
    entry.outcome, entry.asked, entry.tenant = Dedupe.summary(outcome), nil, nil
    entry.conversation = outcome.in_doubt and entry.conversation or nil
  end
  for _, earlier in ipairs(entry.earlier or {}) do
    shorten(earlier)
  end
  if entry.fallback then
    shorten(entry.fallback)
  end
  return entry
end

return function(args)
  local cursor, bytes = args.after or '0', 0
  for _ = 1, 50 do
    local scanned = Db.call('SCAN', cursor, 'MATCH', Keys.dedupe .. '*', 'COUNT', 50)
    for _, name in ipairs(scanned[2]) do
      local key = string.sub(name, #Keys.dedupe + 1)
      local entry = Dedupe.load(key)
      if entry then
        bytes = bytes + Db.call('STRLEN', name)
        Dedupe.update(key, shorten(entry))
      end
    end
    cursor = scanned[1]
    if cursor == '0' or bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return { cursor ~= '0' and cursor }
end
