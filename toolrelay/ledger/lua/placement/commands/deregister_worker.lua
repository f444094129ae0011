-- In:  name, and any started_at, so that a worker never takes a successor of the same name off the list

local Recall = require('recall')
local State = require('state')

return function(args)
  local worker = State.worker(args.name)
  if not (worker and args.started_at) or worker.started_at == args.started_at then
    Recall.drop_worker(args.name)
  end
end
