-- For an alert that an orchestrator has sent by itself, while it could not reach Redis.
-- In:  alert

local Alerts = require('alerts')

return function(args)
  Alerts.keep_ended(args.alert)
end
