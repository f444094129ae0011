-- Storing a webhook together with the event that causes it, so that a crash cannot lose it.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local Webhooks = {}

-- Queue a delivery of the event that was just emitted.
function Webhooks.owe(run)
  if run.webhook_host and Db.call('EXISTS', Keys.tombstone .. run.id) == 0 then
    run.pending = run.pending + 1
    Db.call('ZADD', Keys.webhooks .. run.webhook_host, Batch.now, run.id .. '_' .. run.events)
    Db.call('SADD', Keys.webhook_hosts, run.webhook_host)
  end
end

return Webhooks
