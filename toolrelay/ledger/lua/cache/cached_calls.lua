-- Which calls of a tool with `cache` run, which wait, and which get a stored result.
--
-- The first of several equal calls to start is their owner, in Keys.cache_owners. The others are parked
-- as `duplicate`, and get its result without going back to a worker. If it leaves none, they are
-- sent on again, and one of them is the next owner. A call waits for at most two owners, so calls
-- that all fail do not do so one after another.

local Batch = require('batch')
local Cache = require('cache')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Settle = require('settle')
local State = require('state')
local Waiting = require('waiting')

local CachedCalls = {}

local MAX_WAITS = 2
local LOOK_EVERY = 1000 -- For an owner that ends without its worker, as when it is cancelled or lost.
local SERVED_AT_ONCE = 200
local BYTES_AT_ONCE = 2 * 1024 * 1024

-- `args` are those of claim_call.lua. Nothing if the call has no part in the cache. A person's
-- change of its arguments is noted in its result, and a worker that is not listed has no known build.
function CachedCalls.key_for(call, args)
  local worker = args.cache_key and not (call.edited or call.edited_earlier) and State.worker(args.worker)
  return worker and redis.sha1hex(args.cache_key .. ' ' .. args.version .. ' ' .. (worker.build or '')) or nil
end

-- Nobody waits for a call that is itself held by a limit, which might be waiting for them.
local function owner_of(key)
  local call = Records.load_call(Db.call('HGET', Keys.cache_owners, key) or '')
  return call and call.cache and call.cache.key == key and not call.ended_at and call.waiting_for ~= 'limit'
    and call or nil
end

local function give(call, outcome)
  call.cached, call.idempotent = true, true
  Settle.call(call, outcome)
end

-- True if the call has been given a result, or now waits for one. An operator's retry always runs.
function CachedCalls.answer(call, key)
  if call.attempts or call.retry_of and not call.in_bulk or Limits.is_paused(call.tool) then
    return false
  end
  local outcome = Cache.get(key, call)
  if outcome then
    give(call, outcome)
    return true
  elseif (call.cache_waits or 0) >= MAX_WAITS or not owner_of(key) then
    return false
  end
  Waiting.park(call, 'duplicate')
  call.twin, call.cache_waits = key, (call.cache_waits or 0) + 1
  Db.call('ZADD', Keys.waiters .. key, call.position, call.id)
  Deadlines.hasten('cache_owner', key, Batch.now + LOOK_EVERY)
  return true
end

-- The call starts an attempt. `terms` are as for `Cache.put`. An earlier attempt's key does not
-- hold for this one, which another build may run.
function CachedCalls.start(call, key, terms)
  call.cache = key and { key = key, life = terms.life, max_bytes = terms.max_bytes } or nil
  if key and not owner_of(key) then
    Db.call('HSET', Keys.cache_owners, key, call.id)
    Deadlines.ensure('cache_owner', key, Batch.now + Batch.lease)
  end
end

-- Serve the calls that wait under this key, if they can be. Gives how many it went through.
function CachedCalls.look(key)
  local owner, line, bytes, served = owner_of(key), Keys.waiters .. key, 0, 0
  for _, id in ipairs(Db.call('ZRANGE', line, 0, SERVED_AT_ONCE - 1)) do
    local call = Records.load_call(id)
    local outcome = call and call.twin == key and Cache.get(key, call)
    if outcome then
      bytes = bytes + #outcome.content + #(outcome.result or '') + #(outcome.whole or '')
      give(call, outcome)
    elseif not (call and call.twin == key) then
      Db.call('ZREM', line, id)
    elseif owner then
      break
    else
      Limits.dispatch(call)
    end
    served = served + 1
    if bytes > BYTES_AT_ONCE then
      break
    end
  end

  local has_waiters = Db.call('EXISTS', line) == 1
  if has_waiters or owner then
    Deadlines.set('cache_owner', key, Batch.now + (not has_waiters and Batch.lease or served > 0 and 0 or LOOK_EVERY))
  else
    Deadlines.clear('cache_owner', key)
  end
  if not owner then
    Db.call('HDEL', Keys.cache_owners, key)
  end
  return served + math.floor(SERVED_AT_ONCE * bytes / BYTES_AT_ONCE)
end

-- Its worker has reported an attempt. A call that goes on to ask a person has no part in the cache.
function CachedCalls.reported(call, outcome)
  local terms, run = call.cache, Records.run_of(call)
  if call.status == 'succeeded' and not outcome.has_note and Db.call('EXISTS', Keys.tombstone .. run.id) == 0 then
    Cache.put(terms.key, terms, run, outcome)
  end
  if call.ended_at or outcome.question then
    call.cache = nil
    CachedCalls.look(terms.key)
  end
end

return CachedCalls
