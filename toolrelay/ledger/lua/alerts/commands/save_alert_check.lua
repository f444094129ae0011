-- Store what a check has found, unless another check has been stored since it began.
-- In:  revision, replicas, changes (each with key, id, alert, and `is`: 'pending', 'firing',
--      'updated', 'resolved' or 'dropped')
-- Out: whether it was stored

local Alerts = require('alerts')
local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local revision = tonumber(Db.call('HGET', Keys.alert_check, 'revision')) or 0
  if revision ~= args.revision then
    return false
  end
  Db.call('HSET', Keys.alert_check, 'revision', revision + 1, 'at', Batch.now, 'replicas', args.replicas)
  for _, change in ipairs(args.changes) do
    if change.is == 'resolved' or change.is == 'dropped' then
      Db.call('HDEL', Keys.open_alerts, change.key)
    else
      Db.call('HSET', Keys.open_alerts, change.key, change.alert)
    end
    if change.is == 'firing' or change.is == 'resolved' then
      Alerts.owe(change.id, change.is, change.alert)
    end
    if change.is == 'resolved' then
      Alerts.keep_ended(change.alert)
    end
  end
  return true
end
