-- Alerts. Orchestrators decide when one starts and ends: see orchestrator/alerts/.
--
-- Like a webhook, a message is stored by the script that causes it, and each receiver has a line of
-- its own. A line holds alerts' ids, by when they are due. An alert's two messages share that one
-- place, so that its end never arrives before its start.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local Alerts = {}

local DAY = 86400000
local ENDED_KEPT = 200

-- `kind` is 'firing' or 'resolved'.
function Alerts.owe(id, kind, alert)
  for _, receiver in ipairs(Db.call('ZRANGE', Keys.alert_receivers, 0, -1)) do
    local line, messages = Keys.alert_line .. receiver, Keys.alert_messages .. receiver
    Db.call('HSET', messages, id .. ':' .. kind, alert)
    Db.call('ZADD', line, 'NX', Batch.now, id)
    Db.call('PEXPIRE', line, 2 * DAY) -- For a receiver that is taken out of the settings.
    Db.call('PEXPIRE', messages, 2 * DAY)
  end
end

function Alerts.keep_ended(alert)
  Db.call('LREM', Keys.ended_alerts, 1, alert) -- For a script that is run again.
  Db.call('LPUSH', Keys.ended_alerts, alert)
  Db.call('LTRIM', Keys.ended_alerts, 0, ENDED_KEPT - 1)
  Db.call('PEXPIRE', Keys.ended_alerts, 7 * DAY)
end

return Alerts
