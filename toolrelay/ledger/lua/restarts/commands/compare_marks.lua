-- In:  archived (the database's mark), server (the one that answered before that was read)
-- Out: { mark }, and `behind` if the ledger must catch up

local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')
local Restarts = require('restarts')

return function(args)
  local state = Restarts.read()
  if args.archived > state.mark or state.behind then
    local behind = math.max(args.archived, state.behind or 0)
    Db.call('HSET', Keys.storage, 'behind', behind)
    return Replies.json({ mark = state.mark, behind = behind })
  elseif args.server == Restarts.server() then
    Restarts.note_compared()
    state.mark = state.is_active and Restarts.move_mark(state.mark) or state.mark
  end
  return Replies.json({ mark = state.mark })
end
