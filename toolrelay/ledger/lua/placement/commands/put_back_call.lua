-- A worker cannot start a call that was placed on it. The call's queue_timeout keeps running.
-- In:  id, worker

local Recall = require('recall')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local call = Records.load_call(args.id)
  if call and Records.is_ready(call) and call.placed_on == args.worker then
    Recall.call(call)
  end
  return Replies.json({})
end
