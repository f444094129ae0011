-- Storing a webhook together with the event that causes it, so that a crash cannot lose it.

local Batch = require('batch')
local Changes = require('changes')
local Damage = require('damage')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Webhooks = {}

local function count(run, field, change)
  local total = (run[field] or 0) + change
  run[field] = total > 0 and total or nil
  Changes.save_run(run)
end

-- Queue a delivery of the event that was just emitted.
function Webhooks.owe(run)
  if run.webhook_host and Db.call('EXISTS', Keys.tombstone .. run.id) == 0 then
    run.pending = run.pending + 1
    count(run, 'webhooks', 1)
    Db.call('HSET', Keys.run .. run.id, 'owed:' .. run.events, '')
    Db.call('ZADD', Keys.webhooks .. run.webhook_host, Batch.now, run.id .. '_' .. run.events)
    Db.call('SADD', Keys.webhook_hosts, run.webhook_host)
  end
end

-- The run's id and the event's number.
function Webhooks.split_id(id)
  return string.match(id, '^(.+)_(%d+)$')
end

-- A delivery has arrived, or is given up.
function Webhooks.close(run, id)
  Db.call('ZREM', Keys.webhooks .. run.webhook_host, id)
  run.pending = run.pending - 1
  count(run, 'webhooks', -Db.call('HDEL', Keys.run .. run.id, 'owed:' .. select(2, Webhooks.split_id(id))))
end

-- Gives the delivery's id, host, URL, attempt and event; or nothing, if it cannot be sent.
function Webhooks.start_attempt(run, id, hold)
  local hash, number = Keys.run .. run.id, select(2, Webhooks.split_id(id))
  local url, index = Db.call('HGET', hash, 'webhook_url'), Records.event_index(run, number)
  local event = index >= 0 and Db.call('LINDEX', Keys.events .. run.id, index)
  if not url or not Db.decode(event) then
    Damage.report(id, 'The webhook was not sent, because its event or its URL is missing.')
    Webhooks.end_attempt(run, number)
    Webhooks.close(run, id)
    return nil
  end
  local attempt = Db.call('HINCRBY', hash, 'webhook:' .. number, 1)
  count(run, 'sending', Db.call('HSET', hash, 'sending:' .. number, attempt))
  Db.call('ZADD', Keys.webhooks .. run.webhook_host, Batch.now + hold, id)
  return { id, run.webhook_host, url, attempt, event }
end

function Webhooks.end_attempt(run, number)
  count(run, 'sending', -Db.call('HDEL', Keys.run .. run.id, 'sending:' .. number))
end

return Webhooks
