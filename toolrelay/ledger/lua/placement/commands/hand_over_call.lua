-- Put a ready call back for another worker: at once the first few times, then ever more slowly.
-- Its queue_timeout keeps running.
-- In:  id

local Batch = require('batch')
local Records = require('records')
local Replies = require('replies')
local Waiting = require('waiting')

return function(args)
  local call = Records.load_call(args.id)
  if call and Records.is_ready(call) then
    call.handovers = (call.handovers or 0) + 1
    if call.handovers <= 3 then
      Waiting.enqueue(call, call.queued_at)
    else
      Waiting.park(call, 'worker', Batch.now + math.min(20 * call.handovers, 1000))
    end
  end
  return Replies.json({})
end
