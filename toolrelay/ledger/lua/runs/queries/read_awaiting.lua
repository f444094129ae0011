-- In:  id (of a run)
-- Out: the rows of the oldest calls of its sub-agents that need a person

local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')

local MAX_CALLS = 100

return function(args)
  local rows, bytes = {}, 0
  for _, id in ipairs(Db.call('ZRANGE', Keys.awaiting .. args.id, 0, MAX_CALLS - 1)) do
    rows[#rows + 1] = Replies.call_row(id)
    bytes = bytes + Replies.size(rows[#rows])
    if bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return rows
end
