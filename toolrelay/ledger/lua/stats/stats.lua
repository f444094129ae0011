-- Counting. A tool's counters only grow. Before the first count of each second, and of each
-- minute, they are copied aside, so any window is one subtraction, whatever the number of calls.
-- counters.py reads them. The seconds are kept for 15 minutes, and a minute until the archive has it.

local AttemptCounts = require('attempt_counts')
local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Text = require('text')

local Stats = {}

Stats.SECONDS_KEPT = 900
local MINUTES_KEPT = 86400 -- While the database is down.
local MAX_ERROR_TYPES = 50
local MAX_MODELS = 20
local LOG_OF_2 = 0.6931471805599453

local function snapshot(key, second, counts, kept)
  local margin = 3600 -- A chart's first step may start before its window does.
  kept = kept + math.min(kept / 5, margin)
  Db.call('ZADD', key, second, counts)
  Db.call('ZREMRANGEBYSCORE', key, '-inf', second - kept)
  Db.call('EXPIRE', key, kept)
end

-- The key of a call's counters, ready to add to; nothing for toolrelay's own probe.
local function tool_counts(call)
  local tool = Index.series_of(call)
  if Batch.counting[tool] or string.find(tool, '.', 1, true) then
    return Batch.counting[tool]
  end
  local key, second = Keys.tool_counts .. tool, math.floor(Batch.now / 1000)
  local last = tonumber(Db.call('HGET', key, 'at')) or 0
  Batch.minutes[tool] = Text.json(math.floor(math.max(second, last) / 60) * 60) .. '|' .. tool
  if second > last then
    AttemptCounts.open(Batch.minutes[tool])
    local counts = cjson.encode(Db.call('HGETALL', key))
    snapshot(Keys.by_second .. tool, second, counts, Stats.SECONDS_KEPT)
    if math.floor(second / 60) > math.floor(last / 60) then
      snapshot(Keys.by_minute .. tool, second, counts, MINUTES_KEPT)
      Db.call('SADD', Keys.counted_tools, tool)
    end
    Db.call('HSET', key, 'at', second)
  end
  Batch.counting[tool] = key
  return key
end

-- The start of the oldest minute that the archive may lack, in seconds.
function Stats.first_open_minute(tool)
  local oldest = Db.call('ZRANGE', Keys.by_minute .. tool, 0, 0, 'WITHSCORES')[2]
  return math.floor((oldest or Batch.now / 1000) / 60) * 60
end

function Stats.observe(key, histogram, elapsed)
  -- The small term keeps an exact power of two from rounding into the next bucket.
  local bucket = elapsed > 1 and math.ceil(4 * math.log(elapsed) / LOG_OF_2 - 1e-9) or 0
  Changes.increment(key, histogram .. ':' .. Text.json(bucket), 1)
  if elapsed > 0 then
    Changes.increment(key, histogram .. '_ms', elapsed)
  end
  return bucket
end

function Stats.count_error(key, type)
  local field = 'error:' .. type
  if Db.call('HEXISTS', key, field) == 0 then
    if (tonumber(Db.call('HGET', key, 'error_types')) or 0) >= MAX_ERROR_TYPES then
      field = 'error:(other)'
    else
      Db.call('HINCRBY', key, 'error_types', 1)
    end
  end
  Db.call('HINCRBY', key, field, 1)
end

function Stats.count_attempt(call, attempt, retrying)
  local key = tool_counts(call)
  if key then
    Stats.observe(key, 'wait', attempt.started_at - attempt.queued_at)
    local bucket = Stats.observe(key, 'duration', attempt.ended_at - attempt.started_at)
    AttemptCounts.add(Batch.minutes[call.tool], call, attempt, bucket)
    if retrying then
      Changes.increment(key, 'retries', 1)
    end
  end
end

-- By the power of two that its size is up to.
function Stats.count_batch(call, size)
  local key = tool_counts(call)
  if key then
    Changes.increment(key, string.format('batch:%d', 2 ^ math.ceil(math.log(size) / math.log(2) - 1e-9)), 1)
    Changes.increment(key, 'batched', size)
  end
end

function Stats.count_call(call)
  local key = tool_counts(call)
  if key and call.cached then -- Under no status, so that it is in no failure rate.
    Changes.increment(key, 'cached', 1)
  elseif key then
    Changes.increment(key, 'status:' .. call.status, 1)
    if Records.FAILURES[call.status] then
      Stats.count_error(key, call.error and call.error.type or call.status)
    end
    if call.duplicate_of then
      Changes.increment(key, 'deduplicated', 1)
    end
  end
end

-- Callers choose a run's model, so the number of names is bounded.
function Stats.model_counts(model)
  if not Batch.counted_models[model] then
    local name = model
    if Db.call('SISMEMBER', Keys.counted_models, model) == 0 then
      name = Db.call('SCARD', Keys.counted_models) < MAX_MODELS and model or '(other)'
      Db.call('SADD', Keys.counted_models, name)
    end
    Batch.counted_models[model] = Keys.model_counts .. name
  end
  return Batch.counted_models[model]
end

return Stats
