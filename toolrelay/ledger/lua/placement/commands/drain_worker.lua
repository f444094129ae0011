-- Give a worker no more calls. Its next heartbeat tells it to drain.
-- In:  name; from an operator, by and tenant; from the worker itself, started_at and any if_idle
-- Out: whether it is now draining

local Draining = require('draining')
local Journal = require('journal')
local State = require('state')

return function(args)
  local worker = State.worker(args.name)
  if not worker or (args.started_at or worker.started_at) ~= worker.started_at then
    return false
  elseif not worker.draining and not (args.if_idle and worker.held > 0) then
    Draining.begin(worker)
    if args.by then
      Journal.audit('drain', args, { tenant = args.tenant }, { worker = args.name })
    end
  end
  return worker.draining == true
end
