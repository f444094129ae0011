-- The client of a run of given calls is being told that they go on without it.
-- In:  id

local Changes = require('changes')
local Records = require('records')
local Unfinished = require('unfinished')

return function(args)
  local run = Records.load_run(args.id)
  if not run then
    return
  end
  for key in Records.call_keys(run, 1) do
    local call = Records.load_call(run.id .. '.' .. key)
    if call and not call.ended_at then
      Unfinished.follow(call, run)
      Changes.save_call(call)
    end
  end
end
