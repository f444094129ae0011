-- End a ready call without running it.
-- In:  id, revision, stamp, outcome
-- Out: its state

local Blame = require('blame')
local Records = require('records')
local Replies = require('replies')
local Settle = require('settle')

return function(args)
  local call = Records.load_call(args.id)
  if not Records.is_as_read(call, args) then
    return Replies.call_state(call, true)
  end
  local worker = call.placed_on
  Settle.call(call, args.outcome)
  Blame.refusal(call, worker)
  return Replies.call_state(call)
end
