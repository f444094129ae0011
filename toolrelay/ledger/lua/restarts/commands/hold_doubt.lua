-- A run with a doubt has come back from the archive. Keep it, and list the doubt, until it is resolved.
-- In:  id (of the call)

local Doubts = require('doubts')
local Records = require('records')

return function(args)
  local call, run = Records.load_call(args.id)
  if call and call.in_doubt then
    run.pending = run.pending - (call.holds_run and 1 or 0)
    Doubts.hold(call, run)
  end
end
