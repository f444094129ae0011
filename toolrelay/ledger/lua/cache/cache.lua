-- The stored results of tools with `cache`. cached_calls.lua says which calls get and leave them.
--
-- Keys.cache is a hash for each result. Beside those:
--
--   Keys.cache_order    their keys, by when each was last used
--   Keys.cache_sizes    `BYTES RUN_ID` by key, and the total under `total`
--   Keys.cache_by_run   `RUN_ID|KEY`, so that erasing a run finds what it left
--
-- A result never outlives its run's retention. So an erasure still finds that run, and the store
-- still has the run's folder.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Memory = require('memory')
local Records = require('records')

local Cache = {}

local OVERHEAD_BYTES = 1000 -- About what Redis needs for a result's key and its bookkeeping.
local SHARE_OF_REDIS = 0.1
local DROPPED_AT_ONCE = 1000
local MIN_KEPT = 5000 -- For the calls that waited for it, however short its life.
local DAY = 86400000

-- Gives how many bytes are left in the cache.
function Cache.drop(key)
  local bytes, run_id = string.match(Db.call('HGET', Keys.cache_sizes, key) or '', '^(%d+) (.+)$')
  Db.call('UNLINK', Keys.cache .. key)
  Db.call('ZREM', Keys.cache_order, key)
  Db.call('ZREM', Keys.cache_by_run, (run_id or '') .. '|' .. key)
  Deadlines.clear('cached', key)
  if Db.call('EXISTS', Keys.cache_order) == 0 then -- Damage may have left the total too high.
    Db.call('UNLINK', Keys.cache_sizes)
    return 0
  end
  Db.call('HDEL', Keys.cache_sizes, key)
  return Db.call('HINCRBY', Keys.cache_sizes, 'total', 0 - (bytes or 0))
end

-- Drop the results that were used longest ago, until at most `bytes` are left. False if that takes another go.
function Cache.shrink_to(bytes)
  local total = tonumber(Db.call('HGET', Keys.cache_sizes, 'total')) or 0
  for _ = 1, DROPPED_AT_ONCE do
    if total <= bytes then
      return true
    end
    total = Cache.drop(Db.call('ZRANGE', Keys.cache_order, 0, 0)[1] or '')
  end
  return false
end

-- `terms` is { life, max_bytes }. A result that does not fit is not kept.
function Cache.put(key, terms, run, outcome)
  -- Files and large values are in a customer's own part of the store, and go when that is erased.
  local about = cjson.encode({
    at = Batch.now,
    expires_at = Batch.now + math.min(terms.life, run.retention),
    files = outcome.files,
    folders = outcome.folders,
    only_for = outcome.folders and Records.customer_key(run),
  })
  local bytes = OVERHEAD_BYTES + #about + #outcome.content + #(outcome.result or '') + #(outcome.whole or '')
  local limit = math.min(terms.max_bytes, math.floor(Memory.limit() * SHARE_OF_REDIS))
  Cache.drop(key)
  if bytes > limit or not Cache.shrink_to(limit - bytes) then
    return
  end
  local kept = math.min(math.max(terms.life, MIN_KEPT), run.retention)
  Db.call('HSET', Keys.cache .. key, 'about', about, 'content', outcome.content, 'result', outcome.result or '')
  if outcome.whole then
    Db.call('HSET', Keys.cache .. key, 'whole', outcome.whole)
  end
  Db.call('PEXPIRE', Keys.cache .. key, kept + math.min(kept, DAY)) -- For a Redis that nobody sweeps.
  Db.call('ZADD', Keys.cache_order, Batch.now_us, key)
  Db.call('ZADD', Keys.cache_by_run, 0, run.id .. '|' .. key)
  Db.call('HSET', Keys.cache_sizes, key, bytes .. ' ' .. run.id)
  Db.call('HINCRBY', Keys.cache_sizes, 'total', bytes)
  Deadlines.set('cached', key, Batch.now + kept)
end

-- The outcome that this call may be given, or nothing. A result that is newer than the call is never stale.
function Cache.get(key, call)
  local about = Db.decode(Db.call('HGET', Keys.cache .. key, 'about'))
  local is_fresh = about and (Batch.now < about.expires_at or about.at >= call.created_at)
  if not is_fresh or about.only_for and about.only_for ~= Records.customer_key(Records.run_of(call)) then
    return nil
  end
  local content, result, whole = unpack(Db.call('HMGET', Keys.cache .. key, 'content', 'result', 'whole'))
  Db.call('ZADD', Keys.cache_order, 'XX', Batch.now_us, key)
  return content and {
    status = 'succeeded',
    content = content,
    result = result ~= '' and result or nil,
    whole = whole or nil,
    files = about.files,
    folders = about.folders,
  } or nil
end

-- Drop what this run has left. False if that takes another go.
function Cache.drop_of_run(run_id)
  local from, to = '[' .. run_id .. '|', '(' .. run_id .. '}'
  local members = Db.call('ZRANGE', Keys.cache_by_run, from, to, 'BYLEX', 'LIMIT', 0, DROPPED_AT_ONCE)
  for _, member in ipairs(members) do
    Cache.drop(string.sub(member, #from))
    Db.call('ZREM', Keys.cache_by_run, member)
  end
  return #members < DROPPED_AT_ONCE
end

return Cache
