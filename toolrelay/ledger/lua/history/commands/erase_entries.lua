-- One step through all dedupe entries. Those of an erasure lose their content and keep their
-- effect, so that a repeat still does not run. They may be older than any run that is left.
-- In:  id, cursor, tenant, and any of customer, conversation_id, run_id, before (a time)
-- Out: a list that holds the next cursor

local Changes = require('changes')
local Db = require('db')
local Dedupe = require('dedupe')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local customer, conversation = Records.digest(args.customer), Records.digest(args.conversation_id)

  local function is_erased(entry)
    local run_id = Records.split_id(entry.source or '')
    if run_id and Db.call('SISMEMBER', Keys.erasing .. 'done:' .. args.id, run_id) == 1 then
      return true
    end
    return entry.tenant == args.tenant and not args.run_id and entry.at < args.before
      and (customer or entry.customer) == entry.customer
      and (conversation or entry.conversation) == entry.conversation
  end

  local function blank(entry)
    local changed = entry.outcome and is_erased(entry)
    if changed then
      Changes.write_all('SADD', Keys.erasing .. 'folders:' .. args.id, entry.outcome.folders or {})
      entry.outcome, entry.asked = Dedupe.without_content(entry.outcome), nil
    end
    for _, earlier in ipairs(entry.earlier or {}) do
      changed = blank(earlier) or changed
    end
    return entry.fallback and blank(entry.fallback) or changed
  end

  local cursor, bytes = args.cursor, 0
  for _ = 1, 50 do
    local scanned = Db.call('SCAN', cursor, 'MATCH', Keys.dedupe .. '*', 'COUNT', 20)
    for _, key in ipairs(scanned[2]) do
      local entry = Db.get_json(key)
      if entry and blank(entry) then
        Db.call('SET', key, cjson.encode(entry), 'KEEPTTL')
      end
      bytes = bytes + (entry and Db.call('STRLEN', key) or 0)
    end
    cursor = scanned[1]
    if cursor == '0' or bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return { cursor ~= '0' and cursor }
end
