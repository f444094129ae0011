-- In:  id, token, and either or both of checkpoint and leaving (its worker is draining)
-- Out: with `leaving`, whether another worker could go on from the call's checkpoint

local Checkpoints = require('checkpoints')
local Choice = require('choice')
local Records = require('records')
local State = require('state')

return function(args)
  local call = Records.load_call(args.id)
  local attempt = call and not call.ended_at and call.idempotent and Records.last_attempt(call)
  -- No other attempt starts while a thread lingers, so its work is still the latest.
  if not (attempt and attempt.token == args.token and (call.status == 'running' or call.lingering)) then
    return false
  end
  if args.checkpoint then
    Checkpoints.save(call, attempt, args.checkpoint)
  end
  local may_move = args.leaving and call.checkpointed and not call.session
  local other = may_move and Choice.worker(State.queue(call.queue), call, true)
  return other and other.name ~= attempt.worker and not Choice.is_left_out(other.name, call) or false
end
