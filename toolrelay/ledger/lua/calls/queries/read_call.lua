-- In:  id, tenant
-- Out: the call's row

local Records = require('records')
local Replies = require('replies')

return function(args)
  return Records.find_call(args) and Replies.call_row(args.id) or Replies.not_found('call')
end
