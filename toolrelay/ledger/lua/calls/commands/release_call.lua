-- The thread of an attempt that was reported as lingering has exited.
-- In:  id, token, outcome

local Attempts = require('attempts')
local Changes = require('changes')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local call = Records.load_call(args.id)
  local attempt, number = Attempts.find(call, args.token)
  if attempt and attempt.reported and not attempt.exited then
    attempt.exited = true
    Changes.save_call(call)
    Attempts.keep_late_result(call, number, args.outcome)
    if call.lingering and attempt == Records.last_attempt(call) then
      Attempts.stop_lingering(call)
    end
  end
  return Replies.json({})
end
