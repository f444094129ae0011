-- Give a run back, as an orchestrator does when it shuts down.
-- In:  id, token

local Records = require('records')
local Replies = require('replies')
local RunState = require('run_state')

return function(args)
  local run = Records.load_run(args.id)
  if run and run.token == args.token then
    RunState.drop_lease(run)
    RunState.make_ready(run)
  end
  return Replies.json({})
end
