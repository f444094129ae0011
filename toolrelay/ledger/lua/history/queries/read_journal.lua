-- In:  limit, for only a few
-- Out: the time, and the oldest entries, each as its id, its kind and its JSON

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')

local STEP = 50
local MOST = 2000

return function(args)
  local entries, bytes, after = {}, 0, '-'
  repeat
    local step = Db.call('XRANGE', Keys.journal, after, '+', 'COUNT', args.limit or STEP)
    for _, entry in ipairs(step) do
      entries[#entries + 1] = { entry[1], entry[2][1], entry[2][2] }
      bytes, after = bytes + #entry[2][2], '(' .. entry[1]
    end
  until #step < STEP or #entries >= MOST or bytes > Replies.PAGE_BYTES
  return { Batch.now, entries }
end
