-- Which worker gets a call. This is the only place that decides it.
--
-- A worker that is draining, silent or kept for suspects is in no pool's Keys.room, so it is never
-- a candidate. Nor is one that is ejected or withdrawn: see `Pools.for_call`, and probes.lua for the
-- exception. Any other reason to leave a worker out, or to prefer one, belongs here.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local Records = require('records')
local Sessions = require('sessions')
local Slots = require('slots')
local State = require('state')
local Trials = require('trials')

local Choice = {}

local HOSTS_COMPARED = 32
local NOBODY = {}

-- The workers that have failed this call or have not taken it up, as a set and as a number.
-- For an operator's retry, they include those that failed the call that it retries.
local function failed_it(call)
  if not (call.missed_by or call.attempts or call.retry_of) then
    return NOBODY, 0
  end
  local names, count = {}, 0
  for name in pairs(call.missed_by or {}) do
    names[name], count = true, count + 1
  end
  for _, tried in ipairs({ call, call.retry_of and Records.load_call(call.retry_of) or nil }) do
    for _, attempt in ipairs(tried.attempts or {}) do
      if Records.FAILURES[attempt.outcome or ''] and not names[attempt.worker] then
        names[attempt.worker], count = true, count + 1
      end
    end
  end
  return names, count
end

-- A session's calls go to its worker, whatever that worker's version or state.
local function owner_of(call)
  local worker = not Sessions.loss_of(call) and State.worker(Sessions.of(call).worker)
  return worker and not worker.silent and Slots.room(worker) > 0 and worker or nil
end

-- A pool keeps its own workers in turn. Between pools, a tie goes to the worker that was chosen longest ago.
local function is_better(worker, room, best, best_room)
  return room > best_room or room == best_room and (worker.chosen_at or 0) < (best.chosen_at or 0)
end

local function best_in(pools, failed, failed_count, even_if_full)
  local best, best_room
  for _, name in ipairs(pools) do
    local pool = State.pool(name)
    local is_open = pool and (even_if_full or pool.open > 0)
    for _, candidate in ipairs(is_open and Db.call('ZRANGE', Keys.room .. name, 0, failed_count) or {}) do
      local worker = State.worker(candidate)
      local room = worker and Slots.room(worker)
      if not worker or worker.pool ~= name then
        Db.call('ZREM', Keys.room .. name, candidate)
      elseif (room > 0 or even_if_full) and (not best or (failed[best.name] and not failed[candidate])
          or (failed[best.name] == failed[candidate] and is_better(worker, room, best, best_room))) then
        best, best_room = worker, room
      end
    end
  end
  return best
end

-- Of the workers that may take the call and have room: one that has not failed it, then one whose build's
-- turn it is in a trial, and then the one with most room. With `even_if_full`, room is not required.
function Choice.worker(queue, call, even_if_full)
  if call.session then
    return owner_of(call)
  end
  local failed, failed_count = failed_it(call)
  local pools = Pools.for_call(queue, call)
  if not pools[2] then
    return best_in(pools, failed, failed_count, even_if_full)
  end
  local first, others = Trials.split(queue, call, pools)
  local best = best_in(first, failed, failed_count, even_if_full)
  local other = others and (not best or failed[best.name]) and best_in(others, failed, failed_count, even_if_full)
  best = other and not (best and failed[other.name]) and other or best
  if best then
    best.chosen_at = Batch.now_us / 1000
  end
  return best
end

-- Whether the call's session could open on this worker, if that had room for it.
function Choice.may_host(queue, call, worker)
  for _, name in ipairs(worker and Pools.for_call(queue, call) or {}) do
    if name == worker.pool then
      return Db.call('ZSCORE', Keys.room .. name, worker.name) ~= false
    end
  end
  return false
end

-- Of a pool's workers, most free slots first, the first few that have room for the call's session.
-- Gives how many such sessions each has. It reads past the first few only if those are all full.
local function with_session_room(pool, call)
  local found, from = {}, 0
  repeat
    local names = Db.call('ZRANGE', Keys.room .. pool, from, from + HOSTS_COMPARED - 1)
    local counts = names[1] and Db.call('HMGET', Keys.session_counts .. call.session.name, unpack(names))
    for i, name in ipairs(names) do
      local count = tonumber(counts[i]) or 0
      found[#found + 1] = count < call.session.per_worker and { name = name, count = count } or nil
    end
    from = from + HOSTS_COMPARED
  until found[1] or not names[HOSTS_COMPARED]
  return found
end

-- The worker on which to open the call's session: one with a free slot, then one that has not failed
-- the call, then one whose build's turn it is, and then the one with fewest such sessions. Nothing if
-- none has room for it.
function Choice.host(queue, call)
  local failed, best, best_cost = failed_it(call), nil, math.huge
  for turn, pools in ipairs({ Trials.split(queue, call, Pools.for_call(queue, call)) }) do
    for _, pool in ipairs(pools) do
      for _, candidate in ipairs(with_session_room(pool, call)) do
        local least = turn + candidate.count / call.session.per_worker
        local worker = least < best_cost and State.worker(candidate.name)
        local cost = worker and (Slots.room(worker) > 0 and 0 or 4) + (failed[worker.name] and 2 or 0) + least
        if cost and cost < best_cost then
          best, best_cost = worker, cost
        end
      end
    end
  end
  return best
end

-- A worker that is ejected or withdrawn may still have the message of a call that was taken back from it.
function Choice.is_left_out(name, call)
  local worker = State.worker(name)
  return worker and Pools.is_left_out(State.pool(worker.pool), call.tool)
end

return Choice
