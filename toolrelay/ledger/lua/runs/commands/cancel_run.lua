-- A run that has ended stays as it is, but its background calls that have not started are cancelled.
-- In:  id, tenant, by
-- Out: { cancelled }, false where it had already ended

local Ending = require('ending')
local Journal = require('journal')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  end
  local cancelled = not run.ended_at
  if cancelled then
    Journal.audit('cancel', args, run)
    Ending.end_run(run, { status = 'cancelled' })
  elseif Ending.cancel_unstarted(run).cancelled then
    Journal.audit('cancel', args, run)
  end
  return Replies.json({ cancelled = cancelled })
end
