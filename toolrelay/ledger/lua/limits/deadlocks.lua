-- Ends the waits for a limit or a twin that would otherwise never end.
--
-- Such a wait has no deadline of its own, since a long line is no fault. It ends when a call ahead
-- of it does, and every other wait has a deadline. But a sub-agent's call keeps its permit and its
-- dedupe key while the calls of its run wait for others, so waits can form a cycle.
--
-- A place is what calls wait for: `limit LIMIT_KEY` or `twin DEDUPE_KEY`. Each has a `stuck` timer,
-- which comes soon after a sub-agent's call has begun to wait there, and otherwise seldom.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Dedupe = require('dedupe')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Settle = require('settle')
local Waiting = require('waiting')

local Deadlocks = {}

local MAX_READ = 5000 -- A cycle through more calls than this is left to STALLED_AFTER.
local STALLED_AFTER = 7 * 86400000
local EXPIRED_AT_ONCE = 200
local HOUR = 3600000

local function line_of(place)
  local kind, key = string.match(place, '^(%a+) (.*)$')
  return (kind == 'limit' and Keys.held or Keys.waiters) .. key, kind, key
end

local function place_of(call)
  return call.waiting_for == 'limit' and 'limit ' .. Waiting.held_under(call)
    or call.waiting_for == 'duplicate' and 'twin ' .. call.twin
end

-- The ids of the calls of which one must end before the place's line can move. Nothing if the line
-- waits for a rate or a pause, or can move now.
local function holders_of(place)
  local _, kind, key = line_of(place)
  if kind == 'twin' then
    local entry = Dedupe.read(key)
    return entry and entry.owner and { entry.owner }
  end
  local concurrency = Limits.rules_of(key).concurrency
  local taken = Db.call('SCARD', Keys.permits .. key) + Db.call('SCARD', Keys.released .. key)
  if not concurrency or taken < concurrency or Limits.is_paused(string.match(key, '^[^|]*')) then
    return nil
  end
  local ids = Db.call('SRANDMEMBER', Keys.released .. key, MAX_READ)
  for _, permit in ipairs(Db.call('SRANDMEMBER', Keys.permits .. key, MAX_READ)) do
    ids[#ids + 1] = string.match(permit, '%S+$')
  end
  return ids
end

-- Add to `waits` the calls that stand in a line and that this one cannot end without: itself, or
-- those of its sub-agents.
local function add_waits(id, waits, search)
  search.read = search.read + 1
  local call = search.read <= MAX_READ and Records.load_call(id)
  local child = call and call.waiting_for == 'agent' and Records.load_run(call.child_run_id)
  if call and place_of(call) then
    waits[#waits + 1], search.has_waits = call, true
  elseif child and not child.ended_at then
    for key in Records.call_keys(child, child.iterations) do
      local below = Records.load_call(child.id .. '.' .. key)
      if below and not below.background then
        add_waits(below.id, waits, search)
      end
    end
  end
  return waits
end

-- For each holder of the place, the calls that it waits for. Nothing if any holder waits for none.
local function waits_of_holders(place, search)
  local holders = {}
  for i, id in ipairs(holders_of(place) or {}) do
    holders[i] = add_waits(id, {}, search)
    if not holders[i][1] then
      return nil
    end
  end
  return holders[1] and holders
end

-- The same for this place and all that it leads to, by place.
local function explore(first, search)
  local places, seen, blocked = { first }, { [first] = true }, {}
  for _, place in ipairs(places) do
    blocked[place] = waits_of_holders(place, search)
    for _, waits in ipairs(blocked[place] or {}) do
      for _, call in ipairs(waits) do
        local further = place_of(call)
        places[#places + 1], seen[further] = not seen[further] and further or nil, true
      end
    end
  end
  return blocked
end

local function first_blocked(waits, blocked)
  for _, call in ipairs(waits) do
    if blocked[place_of(call)] then
      return call
    end
  end
end

-- A call whose wait is part of a cycle that blocks this place for good, if there is one.
local function find_cycle(place, search)
  local blocked = explore(place, search)
  repeat -- A place will move if one of its holders waits only for places that will.
    local changed = false
    for each, holders in pairs(blocked) do
      for _, waits in ipairs(holders) do
        if not first_blocked(waits, blocked) then
          blocked[each], changed = nil, true
          break
        end
      end
    end
  until not changed
  local passed, call = {}, nil
  while blocked[place] and not passed[place] do
    passed[place], call = true, first_blocked(blocked[place][1], blocked)
    place = place_of(call)
  end
  return call
end

local function is_stale(at)
  return at and Batch.now - at >= STALLED_AFTER
end

-- Where a limit has let no call start for a week, the calls that have waited as long expire.
local function expire_stalled(place)
  local line, kind = line_of(place)
  local oldest = kind == 'limit' and Records.load_call(Db.call('ZRANGE', line, 0, 0)[1])
  local holders = oldest and is_stale(oldest.created_at) and holders_of(place)
  for _, id in ipairs(holders or {}) do
    local holder = Records.load_call(id)
    if not (holder and holder.attempts and is_stale(Records.last_attempt(holder).started_at)) then
      return false
    end
  end
  local expired = false
  for _, id in ipairs(holders and Db.call('ZRANGE', line, 0, EXPIRED_AT_ONCE - 1) or {}) do
    local call = Records.load_call(id)
    if call and call.waiting_for == 'limit' and is_stale(call.created_at) then
      expired = true
      Settle.call(call, Settle.verdict('expired', 'limit_stalled',
        'This call was not run. The calls ahead of it have held its max_concurrency for a week.'))
    end
  end
  return expired
end

-- The timer of a place. Gives how many calls it read.
function Deadlocks.check(place)
  if Db.call('EXISTS', (line_of(place))) == 0 then
    return 0
  end
  local search = { read = 0 }
  local call = find_cycle(place, search)
  if call then
    Settle.call(call, Settle.verdict('failed', 'deadlock', 'This call was not run. It had to wait for another call to '
      .. call.tool .. ', which was itself waiting for this one through sub-agents. Do without it.'))
  end
  local is_urgent = call or expire_stalled(place)
  Deadlines.set('stuck', place, Batch.now + (is_urgent and 1 or search.has_waits and Batch.lease or HOUR))
  return search.read
end

return Deadlocks
