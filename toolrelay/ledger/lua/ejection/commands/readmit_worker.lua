-- A person gives an ejected worker its calls again.
-- In:  name, by, tenant
-- Out: whether it was ejected

local Ejection = require('ejection')
local Journal = require('journal')
local State = require('state')

return function(args)
  local worker = State.worker(args.name)
  if not (worker and worker.ejected) then
    return false
  end
  Journal.audit('readmit', args, { tenant = args.tenant }, { worker = args.name })
  Ejection.readmit(worker, true)
  return true
end
