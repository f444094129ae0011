-- What is particular to a `Limit`, which several tools share. limits.lua enforces it, under the key `@NAME`.
-- Its rules are { concurrency, rate, per }. Each pool has those of its tools' limits, by name.

local Batch = require('batch')
local Deadlines = require('deadlines')
local Pools = require('pools')
local State = require('state')

local SharedLimits = {}

local MARK = 64 -- An @, which no tool's name has.

function SharedLimits.key(name)
  return '@' .. name
end

-- Nothing for the key of a tool or of a customer.
function SharedLimits.name_in(limit_key)
  return string.byte(limit_key) == MARK and string.sub(limit_key, 2) or nil
end

local function stricter(one, other)
  local slower = (not other.rate or one.rate and one.rate * other.per <= other.rate * one.per) and one or other
  local concurrency = math.min(one.concurrency or math.huge, other.concurrency or math.huge)
  return { concurrency = concurrency < math.huge and concurrency or nil, rate = slower.rate, per = slower.per }
end

-- Workers may define one name differently, as during a deploy. The lowest figure of each kind then holds.
-- Gives nothing if no live worker has the limit, and no `rules` are given.
function SharedLimits.rules(name, rules)
  for _, pool_name in ipairs(State.names('pools')) do
    local theirs = ((State.pool(pool_name) or {}).limits or {})[name]
    rules = theirs and stricter(theirs, rules or theirs) or rules
  end
  return rules
end

-- A pause is only its deadline.
function SharedLimits.paused_until(name)
  local ends_at = Deadlines.get('pause', name)
  return ends_at and ends_at > Batch.now and ends_at or nil
end

-- This never shortens a pause.
function SharedLimits.pause(name, duration)
  Deadlines.set('pause', name, math.max(Batch.now + duration, SharedLimits.paused_until(name) or 0))
end

-- The limit's other tools may have idle workers, so its places are not kept for calls that cannot get a slot.
-- A call that is `passed_over` joins the line again when it has one, and is waited for twice as long each time.

function SharedLimits.deserves_place(call)
  local pools = Pools.for_call(State.queue(call.queue), call)
  return Pools.total(pools, call.passed_over and 'workers' or 'free') > 0
end

function SharedLimits.has_lost_place(call)
  return not call.placed_on and Batch.now - (call.queued_at or 0) >= Batch.lease * 2 ^ ((call.passed_over or 0) - 1)
end

return SharedLimits
