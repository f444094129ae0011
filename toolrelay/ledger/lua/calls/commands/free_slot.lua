-- A tool has ended, and its result waits on its worker for the store. The attempt keeps its lease.
-- In:  id, token, goes_on (its work goes on elsewhere, so it keeps its permits)

local Attempts = require('attempts')
local Changes = require('changes')
local Limits = require('limits')
local Records = require('records')
local Replies = require('replies')
local Slots = require('slots')

return function(args)
  local call = Records.load_call(args.id)
  local attempt = call and call.status == 'running' and Records.last_attempt(call)
  if attempt and attempt.token == args.token then
    Changes.save_call(call)
    if call.batch then
      Attempts.leave_batch(call, attempt, false)
    end
    Slots.free(call)
    if not args.goes_on then
      Limits.free_permits(call, attempt)
    end
  end
  return Replies.json({})
end
