-- Out: { server, mark, is_due }: whether there is reason to compare the marks

local Replies = require('replies')
local Restarts = require('restarts')

return function()
  local state = Restarts.read()
  return Replies.json({
    server = Restarts.server(),
    mark = state.mark,
    is_due = state.is_active or not state.is_compared,
  })
end
