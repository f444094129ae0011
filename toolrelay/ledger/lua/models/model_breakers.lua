-- How many requests each model may get now, across the fleet. A model that is healthy and that no
-- run waits for has no breaker. Otherwise its breaker has some of these:
--
--   limits                      { concurrency, rate, per }, as the last run to wait gave them
--   strikes, last_run           how many runs in a row it has failed for the first time, and the last to fail
--   error, since, failed_at     the { type } of its last failure, and the times of the first and the last
--   probe_at, pause             while it is down: when one more request may try it
--   retry_at, retry_pause       the same for a run that it has failed, which must wait for both times
--   window                      while it recovers: how many requests it may have at once

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

local ModelBreakers = {}

ModelBreakers.LOOK = 1000 -- Each breaker is looked at this often.

-- One run alone cannot open a breaker, since the fault may be in its own request.
local STRIKES = 3
local FIRST_PAUSE, MAX_PAUSE, MAX_PROBES = 500, 5000, 3
local FIRST_WINDOW = 8
local FORGET_AFTER = 60000

function ModelBreakers.read(name)
  if Batch.model_breakers[name] == nil then
    local stored = Db.call('HGET', Keys.model_breakers, name)
    Batch.model_breakers[name] = stored and Db.decode(stored) or false
  end
  return Batch.model_breakers[name] or nil
end

function ModelBreakers.save(name, breaker)
  Batch.model_breakers[name] = breaker
  Db.call('HSET', Keys.model_breakers, name, cjson.encode(breaker))
  Deadlines.ensure('model', name, Batch.now + ModelBreakers.LOOK)
end

-- Whether the model has failed this run's turn. If so, the fault may be in the run's own prompt, and
-- another failure says little about the model.
function ModelBreakers.has_failed(name, run)
  return run.tries ~= nil and run.tries.failed[name] ~= nil
end

local function counts_requests(breaker, limits)
  return limits.concurrency or breaker.probe_at or breaker.window
end

-- How many more requests its limits allow, how many its health allows, and when time will add one.
-- `again` is for a run that it has failed. One probe is always left for the others.
function ModelBreakers.room(name, limits, again)
  local breaker = ModelBreakers.read(name) or {}
  local asking = counts_requests(breaker, limits) and Db.call('SCARD', Keys.model_permits .. name) or 0
  local by_limits, by_health, more_at = (limits.concurrency or math.huge) - asking, math.huge, nil
  if limits.rate then
    local starts = Keys.model_starts .. name
    Db.call('ZREMRANGEBYSCORE', starts, '-inf', Batch.now - limits.per)
    by_limits = math.min(by_limits, limits.rate - Db.call('ZCARD', starts))
    local oldest = Db.call('ZRANGE', starts, 0, 0, 'WITHSCORES')[2]
    more_at = oldest and oldest + limits.per
  end
  if breaker.probe_at then
    local probe_at = math.max(breaker.probe_at, again and breaker.retry_at or 0)
    by_health = Batch.now >= probe_at and asking < MAX_PROBES - (again and 1 or 0) and 1 or 0
    more_at = probe_at > Batch.now and probe_at or more_at
  elseif breaker.window then
    by_health = breaker.window - asking
  end
  return by_limits, by_health, more_at
end

function ModelBreakers.enter(run, name, limits)
  local breaker = ModelBreakers.read(name) or {}
  run.asking = name
  if counts_requests(breaker, limits) then
    run.permit = true
    Db.call('SADD', Keys.model_permits .. name, run.id)
  end
  if limits.rate then
    Db.call('ZADD', Keys.model_starts .. name, Batch.now, run.token .. run.id)
    Db.call('PEXPIRE', Keys.model_starts .. name, limits.per)
  end
  if breaker.probe_at and ModelBreakers.has_failed(name, run) then
    breaker.retry_pause = math.min(2 * (breaker.retry_pause or breaker.pause), MAX_PAUSE)
    breaker.retry_at = Batch.now + breaker.retry_pause
    ModelBreakers.save(name, breaker)
  elseif breaker.probe_at then
    breaker.pause = math.min(2 * breaker.pause, MAX_PAUSE)
    breaker.probe_at = Batch.now + breaker.pause
    ModelBreakers.save(name, breaker)
  end
end

-- The request that `enter` counted was never sent.
function ModelBreakers.refund(run)
  Db.call('ZREM', Keys.model_starts .. run.asking, run.token .. run.id)
end

-- A permit has no clock of its own: it lasts as long as the run's lease.
function ModelBreakers.leave(run)
  if run.permit then
    Db.call('SREM', Keys.model_permits .. run.asking, run.id)
  end
  run.asking, run.permit = nil, nil
end

-- `retry_after` is how long the server asked everyone to wait, if it did.
function ModelBreakers.failed(name, run, error, retry_after)
  local breaker = ModelBreakers.read(name) or {}
  -- A server that names a wait speaks of its own state, whichever run it tells.
  local is_news = breaker.last_run ~= run.id and (retry_after or not ModelBreakers.has_failed(name, run))
  breaker.strikes = (breaker.strikes or 0) + (is_news and 1 or 0)
  breaker.last_run, breaker.since, breaker.failed_at = run.id, breaker.since or Batch.now, Batch.now
  breaker.error = { type = error.type } -- The server's message may quote this run's prompt.
  if breaker.strikes >= STRIKES then
    breaker.window, breaker.pause = nil, breaker.pause or FIRST_PAUSE
    breaker.probe_at = math.max(breaker.probe_at or Batch.now + breaker.pause, Batch.now + (retry_after or 0))
  end
  ModelBreakers.save(name, breaker)
end

-- Each answer makes room for one more request, so the load on a model that is back doubles with
-- each round of them.
function ModelBreakers.answered(name)
  local breaker = ModelBreakers.read(name)
  if breaker and (breaker.strikes or breaker.window) then
    local window = breaker.probe_at and FIRST_WINDOW or breaker.window and breaker.window + 1
    ModelBreakers.save(name, { limits = breaker.limits, window = window })
  end
end

-- For a model that no run waits for. True if its breaker has nothing more to say, and is now gone.
function ModelBreakers.forget(name)
  local breaker = ModelBreakers.read(name)
  if breaker and breaker.strikes and Batch.now < math.max(breaker.failed_at, breaker.probe_at or 0) + FORGET_AFTER then
    return false
  end
  Batch.model_breakers[name] = false
  Db.call('HDEL', Keys.model_breakers, name)
  return true
end

return ModelBreakers
