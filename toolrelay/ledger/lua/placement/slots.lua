-- Counting each worker's slots. A call holds one from when it is placed until it is parked, it
-- ends, or its attempt does.
--
-- Keys.slots has the calls that hold a worker's slots. Keys.room has a pool's workers, those with
-- most free slots first. A worker is { name, pool, started_at, take_up } and:
--
--   capacity   its slots that are in working order, as it last reported
--   held       how many of those are held
--   untaken    how many of those calls it has not yet taken up
--   seen       when its last heartbeat came
--   silent     it has failed to take a call up, and gets none until its next heartbeat
--   isolating  the queue whose suspects it is kept for, and their `group` size: see isolation.lua

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Members = require('members')
local Pools = require('pools')
local Shares = require('shares')
local State = require('state')

local Slots = {}

-- A worker with thousands of free slots gets its calls no faster than it takes them up.
local MAX_UNTAKEN = 128
local UNTAKEN, TAKEN = '0', '1'
local CHECKED_AT_ONCE = 20

local function takes_calls(worker)
  return not (worker.silent or worker.isolating)
end

Slots.takes_calls = takes_calls

-- How many calls it could start, or 0 while it has enough to take up.
local function room_of(worker)
  local free = worker.capacity - worker.held
  return free > 0 and worker.untaken < MAX_UNTAKEN and free or 0
end

Slots.room = room_of

local function add_to_totals(pool, worker, sign)
  State.save('pools', pool)
  pool.workers = pool.workers + sign
  if takes_calls(worker) then
    pool.slots = pool.slots + sign * worker.capacity
    if worker.held < worker.capacity then
      pool.free = pool.free + sign * (worker.capacity - worker.held)
      pool.open = pool.open + (worker.untaken < MAX_UNTAKEN and sign or 0)
    end
  end
end

local function rank(pool, worker)
  if takes_calls(worker) then
    Db.postpone('ZADD', Keys.room .. pool.name, State.score(-Slots.room(worker), State.next_turn(pool)), worker.name)
  else
    Db.postpone('ZREM', Keys.room .. pool.name, worker.name)
  end
  State.save('pools', pool)
end

local function offer(pool)
  Batch.slots_freed = true
  for i = 1, #pool.queues do
    Batch.to_fill[pool.queues[i]] = true
  end
end

-- Every change to a worker goes through here or `count`, which keep its pool in step. False clears a field.
function Slots.change(worker, fields)
  local pool, room, took_calls = State.pool(worker.pool), Slots.room(worker), takes_calls(worker)
  if pool then
    add_to_totals(pool, worker, -1)
  end
  for field, value in pairs(fields) do
    worker[field] = value or nil
  end
  State.save('worker_states', worker)
  if pool then
    add_to_totals(pool, worker, 1)
    local gained, switched = Slots.room(worker) - room, takes_calls(worker) ~= took_calls
    if gained ~= 0 or switched then
      rank(pool, worker)
    end
    if gained > 0 or switched or worker.isolating then
      offer(pool)
    end
  end
end

-- The change that each call makes three times.
local function count(worker, held, untaken)
  local pool, old_room, old_free = State.pool(worker.pool), room_of(worker), worker.capacity - worker.held
  worker.held, worker.untaken = held > 0 and held or 0, untaken > 0 and untaken or 0
  State.save('worker_states', worker)
  if not pool then
    return
  end
  local room, free = room_of(worker), worker.capacity - worker.held
  if takes_calls(worker) and (room ~= old_room or free ~= old_free) then
    pool.free = pool.free + (free > 0 and free or 0) - (old_free > 0 and old_free or 0)
    pool.open = pool.open + (room > 0 and 1 or 0) - (old_room > 0 and 1 or 0)
    State.save('pools', pool)
  end
  if room ~= old_room then
    rank(pool, worker)
  end
  if room > old_room or worker.isolating then
    offer(pool)
  end
end

function Slots.add_worker(worker)
  local pool = State.pool(worker.pool)
  State.save('worker_states', worker)
  add_to_totals(pool, worker, 1)
  rank(pool, worker)
  offer(pool)
end

function Slots.remove_worker(worker)
  local pool = State.pool(worker.pool)
  State.delete('worker_states', worker.name)
  if pool then
    add_to_totals(pool, worker, -1)
    Db.postpone('ZREM', Keys.room .. pool.name, worker.name)
    Pools.drop_if_empty(pool)
  end
end

function Slots.hold(call, worker)
  call.placed_on = worker.name
  Db.postpone('ZADD', Keys.slots .. worker.name, UNTAKEN, call.id)
  count(worker, worker.held + 1, worker.untaken + 1)
  Shares.count(call, 1)
end

-- Its worker has the call in hand. Saying so again puts back a slot that was forgotten.
function Slots.confirm(call)
  local worker = State.worker(call.placed_on)
  if not worker or call.shares_slot then
    return
  end
  Db.postpone('ZADD', Keys.slots .. worker.name, TAKEN, call.id)
  if not call.taken_up then
    call.taken_up = true
    Changes.save_call(call)
    count(worker, worker.held, worker.untaken - 1)
  end
end

-- `stuck` says that the call's code will not stop. Heartbeats then leave that slot out of `capacity`.
function Slots.free(call, stuck)
  if not call.placed_on then
    return
  end
  local worker, heir = State.worker(call.placed_on), call.batch and Members.remove(call)
  if call.shares_slot then
    call.placed_on, call.taken_up, call.shares_slot = nil, nil, nil
    return Changes.save_call(call)
  end
  -- A worker that has started afresh under the same name does not have the calls of the last one.
  local was_held = worker and Db.call('ZREM', Keys.slots .. worker.name, call.id) == 1
  if was_held then
    if stuck and not heir then
      Slots.change(worker, { capacity = math.max(worker.capacity - 1, 0) })
    end
    count(worker, worker.held - 1, worker.untaken - (call.taken_up and 0 or 1))
  end
  call.placed_on, call.taken_up = nil, nil
  Changes.save_call(call)
  Shares.count(call, -1)
  if heir and was_held then
    heir.shares_slot, heir.taken_up = nil, nil
    Slots.hold(heir, worker)
    Slots.confirm(heir)
  end
end

-- The calls that were placed on it, and that it has not taken up.
function Slots.untaken(name)
  return Db.call('ZRANGE', Keys.slots .. name, UNTAKEN, UNTAKEN, 'BYSCORE')
end

-- Count its slots afresh. `is_held(id)` says whether a call should hold one, and a few are checked.
function Slots.recount(worker, is_held)
  local key = Keys.slots .. worker.name
  for _, id in ipairs(is_held and Db.call('ZRANDMEMBER', key, CHECKED_AT_ONCE) or {}) do
    if not is_held(id) then
      Db.call('ZREM', key, id)
    end
  end
  Slots.change(worker, { held = Db.call('ZCARD', key), untaken = Db.call('ZCOUNT', key, UNTAKEN, UNTAKEN) })

  local pool = State.pool(worker.pool)
  local score = tonumber(Db.call('ZSCORE', Keys.room .. pool.name, worker.name))
  if (score and -State.split_score(score)) ~= (takes_calls(worker) and Slots.room(worker) or nil) then
    rank(pool, worker)
    offer(pool)
  end
end

-- Add up every pool's totals afresh. This alone reads all the workers, once in a lease.
function Slots.recount_pools()
  local pools = {}
  for _, name in ipairs(State.names('pools')) do
    pools[name] = State.pool(name)
    if pools[name] then
      Pools.reset_totals(pools[name])
    end
  end
  for _, name in ipairs(State.names('worker_states')) do
    local worker = State.worker(name)
    if worker and pools[worker.pool] then
      add_to_totals(pools[worker.pool], worker, 1)
    end
  end
  for _, pool in pairs(pools) do
    Pools.drop_if_empty(pool)
  end
end

return Slots
