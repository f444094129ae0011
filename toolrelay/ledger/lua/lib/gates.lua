-- How many requests each model may get now, across the fleet. A model that is healthy and that no
-- run waits for has no gate. Otherwise its gate has some of these:
--
--   limits                      { concurrency, rate, per }, as the last run to wait gave them
--   strikes, last_run           how many runs in a row it has failed, and the last of them
--   error, since, failed_at     the { type } of its last failure, and the times of the first and the last
--   probe_at, pause             while it is down: when one more request may try it
--   window                      while it recovers: how many requests it may have at once

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

local Gates = {}

Gates.LOOK = 1000 -- Each gate is looked at this often.

-- One run alone cannot close a gate, since the fault may be in its own request.
local STRIKES = 3
local FIRST_PAUSE, MAX_PAUSE, MAX_PROBES = 500, 5000, 3
local FIRST_WINDOW = 8
local FORGET_AFTER = 60000

function Gates.read(name)
  if Batch.gates[name] == nil then
    local stored = Db.call('HGET', Keys.gates, name)
    Batch.gates[name] = stored and Db.decode(stored) or false
  end
  return Batch.gates[name] or nil
end

function Gates.save(name, gate)
  Batch.gates[name] = gate
  Db.call('HSET', Keys.gates, name, cjson.encode(gate))
  Deadlines.ensure('model', name, Batch.now + Gates.LOOK)
end

local function counts_requests(gate, limits)
  return limits.concurrency or gate.probe_at or gate.window
end

-- How many more requests its limits allow, how many its health allows, and when time will add one.
function Gates.room(name, limits)
  local gate = Gates.read(name) or {}
  local asking = counts_requests(gate, limits) and Db.call('SCARD', Keys.model_permits .. name) or 0
  local by_limits, by_health, more_at = (limits.concurrency or math.huge) - asking, math.huge, nil
  if limits.rate then
    local starts = Keys.model_starts .. name
    Db.call('ZREMRANGEBYSCORE', starts, '-inf', Batch.now - limits.per)
    by_limits = math.min(by_limits, limits.rate - Db.call('ZCARD', starts))
    local oldest = Db.call('ZRANGE', starts, 0, 0, 'WITHSCORES')[2]
    more_at = oldest and oldest + limits.per
  end
  if gate.probe_at then
    by_health = Batch.now >= gate.probe_at and asking < MAX_PROBES and 1 or 0
    more_at = gate.probe_at > Batch.now and gate.probe_at or more_at
  elseif gate.window then
    by_health = gate.window - asking
  end
  return by_limits, by_health, more_at
end

function Gates.enter(run, name, limits)
  local gate = Gates.read(name) or {}
  run.asking = name
  if counts_requests(gate, limits) then
    run.permit = true
    Db.call('SADD', Keys.model_permits .. name, run.id)
  end
  if limits.rate then
    Db.call('ZADD', Keys.model_starts .. name, Batch.now, run.token .. run.id)
    Db.call('PEXPIRE', Keys.model_starts .. name, limits.per)
  end
  if gate.probe_at then
    gate.pause = math.min(2 * gate.pause, MAX_PAUSE)
    gate.probe_at = Batch.now + gate.pause
    Gates.save(name, gate)
  end
end

-- A permit has no clock of its own: it lasts as long as the run's lease.
function Gates.leave(run)
  if run.permit then
    Db.call('SREM', Keys.model_permits .. run.asking, run.id)
  end
  run.asking, run.permit = nil, nil
end

-- `retry_after` is how long the server asked everyone to wait, if it did.
function Gates.failed(name, run, error, retry_after)
  local gate = Gates.read(name) or {}
  gate.strikes = (gate.strikes or 0) + (gate.last_run == run.id and 0 or 1)
  gate.last_run, gate.since, gate.failed_at = run.id, gate.since or Batch.now, Batch.now
  gate.error = { type = error.type } -- The server's message may quote this run's prompt.
  if gate.strikes >= STRIKES then
    gate.window, gate.pause = nil, gate.pause or FIRST_PAUSE
    gate.probe_at = math.max(gate.probe_at or Batch.now + gate.pause, Batch.now + (retry_after or 0))
  end
  Gates.save(name, gate)
end

-- Each answer makes room for one more request, so the load on a model that is back doubles with
-- each round of them.
function Gates.answered(name)
  local gate = Gates.read(name)
  if gate and (gate.strikes or gate.window) then
    local window = gate.probe_at and FIRST_WINDOW or gate.window and gate.window + 1
    Gates.save(name, { limits = gate.limits, window = window })
  end
end

-- For a model that no run waits for. True if its gate has nothing more to say, and is now gone.
function Gates.forget(name)
  local gate = Gates.read(name)
  if gate and gate.strikes and Batch.now < math.max(gate.failed_at, gate.probe_at or 0) + FORGET_AFTER then
    return false
  end
  Batch.gates[name] = false
  Db.call('HDEL', Keys.gates, name)
  return true
end

return Gates
