-- The calls that wait for a slot, and whose turn it is. A slot goes to the tenant, and then to the
-- customer, who holds fewest of the queue's slots. Ties go in turn. Nothing here scans customers.
--
-- A queue's calls wait in lanes, one for each set of pools that may take them, so a call that
-- cannot be placed holds up none that can. Most queues have only the lane for all pools.
-- `queue.lanes` maps a lane to its pools, or to true for all. Each lane has these sorted sets:
--
--   Keys.fair_line        a customer's calls of one priority, oldest first
--   Keys.fair_customers   a tenant's customers who have such a line, by slots held
--   Keys.fair_tenants     the tenants who have such a customer, by slots held
--   Keys.idle_tenants     the same, where a customer with normal work holds no slot
--
-- A call whose session has a worker waits in that worker's own lane. There may be one for every
-- worker, so a batch looks at such a lane only if it has read that worker's record.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local Records = require('records')
local Sessions = require('sessions')
local Shares = require('shares')
local Slots = require('slots')
local State = require('state')

local FairQueue = {}

local ALL_POOLS = 'all'
local OWNED = '@'
local LOW_EVERY = 10
-- A call that a limit has let go has a place kept for it, so it goes ahead of its customer's others.
local HEAD_START = 1e15

local function first_of(key)
  local first = Db.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

local function line_key(place, user, priority)
  return Keys.fair_line .. place .. ':' .. priority .. ':' .. user
end

local function customers_key(place, tenant, priority)
  return Keys.fair_customers .. place .. ':' .. priority .. ':' .. tenant
end

local function line_of(call)
  local run = Records.run_of(call)
  return line_key(call.queue .. ':' .. call.lane, Shares.user_of(run), run.priority or 'normal')
end

local function tenant_of(user)
  return string.match(user, '^(.*):')
end

-- The name of the worker whose lane this is, if it is a worker's.
local function owner_of(lane)
  return lane ~= ALL_POOLS and string.sub(lane, 1, 1) == OWNED and string.sub(lane, 2) or nil
end

local function is_in_view(lane)
  local owner = owner_of(lane)
  return not owner or State.has_read_worker(owner)
end

-- Have this batch look at all the queue's lanes.
function FairQueue.load_owners(queue)
  for lane in pairs(queue.lanes) do
    State.worker(owner_of(lane))
  end
end

-- The lane in which a call belongs now, and that lane's pools.
function FairQueue.lane_for(queue, call)
  local owner = call.session and Sessions.of(call).worker
  if owner then
    return OWNED .. owner, true
  end
  local pools = Pools.for_call(queue, call)
  if #pools == #queue.pools then
    return ALL_POOLS, true
  end
  return Records.digest(queue.epoch .. ' ' .. table.concat(pools, ' ')), { unpack(pools) }
end

function FairQueue.add(queue, call)
  local lane, pools = FairQueue.lane_for(queue, call)
  call.lane, queue.lanes[lane] = lane, pools
  State.worker(owner_of(lane))
  local rank = call.position - ((call.released or call.has_customer_slot) and HEAD_START or 0)
  Db.postpone('ZADD', line_of(call), rank, call.id)
  Shares.note_change(queue, Shares.user_of(Records.run_of(call)))
  State.save('queues', queue)
end

function FairQueue.remove(queue, call)
  Db.postpone('ZREM', line_of(call), call.id)
  State.worker(owner_of(call.lane))
  Shares.note_change(queue, Shares.user_of(Records.run_of(call)))
  call.lane = nil
end

-- False where damage has cut the call off from its queue.
function FairQueue.has(queue, call)
  local run, place = Records.run_of(call), queue.name .. ':' .. call.lane
  return queue.lanes[call.lane] and Db.call('ZSCORE', line_of(call), call.id)
    and Db.call('ZSCORE', customers_key(place, run.tenant, run.priority or 'normal'), Shares.user_of(run))
    and Db.call('ZSCORE', Keys.fair_tenants .. place, run.tenant)
end

-- Put a member in its place by the slots that it holds, or take it out. Gives its score.
local function rank(queue, key, member, waits, turn)
  if not waits then
    return Db.postpone('ZREM', key, member)
  end
  local old = not turn and tonumber(Db.call('ZSCORE', key, member))
  turn = turn or old and select(2, State.split_score(old)) or State.next_turn(queue)
  local score = State.score(Shares.held_by(queue, member), turn)
  Db.postpone('ZADD', key, score, member)
  return score
end

local function rank_user(queue, lane, user, turn)
  local place, tenant = queue.name .. ':' .. lane, tenant_of(user)
  local normal, low = customers_key(place, tenant, 'normal'), customers_key(place, tenant, 'low')
  rank(queue, normal, user, Db.call('EXISTS', line_key(place, user, 'normal')) == 1, turn)
  rank(queue, low, user, Db.call('EXISTS', line_key(place, user, 'low')) == 1, turn)

  local _, fewest = first_of(normal)
  local score = rank(queue, Keys.fair_tenants .. place, tenant, fewest or Db.call('EXISTS', low) == 1, turn)
  if fewest and State.split_score(fewest) == 0 then
    Db.postpone('ZADD', Keys.idle_tenants .. place, score, tenant)
  else
    Db.postpone('ZREM', Keys.idle_tenants .. place, tenant)
  end
  if not score then
    Db.call('HDEL', Keys.low_passed .. place, tenant)
  end
end

-- Bring the order up to date, for the users whose lines or slots have changed.
function FairQueue.sort(queue)
  local changed = Batch.changed_users[queue.name]
  if not changed then
    return
  end
  Batch.changed_users[queue.name] = nil
  for _, user in ipairs(changed) do
    local turn = changed[user] and State.next_turn(queue)
    for lane in pairs(queue.lanes) do
      if is_in_view(lane) then
        rank_user(queue, lane, user, turn)
      end
    end
  end
  for lane in pairs(queue.lanes) do
    if is_in_view(lane) and Db.call('EXISTS', Keys.fair_tenants .. queue.name .. ':' .. lane) == 0 then
      queue.lanes[lane] = nil
    end
  end
  queue.turn = next(queue.lanes) and queue.turn or 0
  State.save('queues', queue)
end

-- The line whose turn it is in one lane: { place, user, priority, order }, or nothing.
local function line_in(queue, lane, reserve_only)
  local place = queue.name .. ':' .. lane
  local tenant, tenant_score = first_of((reserve_only and Keys.idle_tenants or Keys.fair_tenants) .. place)
  if not tenant then
    local user = reserve_only and Shares.lone_user(queue)
    local waits = user and Db.call('EXISTS', line_key(place, user, 'normal')) == 1
    return waits and { place = place, user = user, priority = 'normal', order = { math.huge, 0 } } or nil
  end

  local line = { place = place, priority = 'normal' }
  local user, score = first_of(customers_key(place, tenant, 'normal'))
  local low_user, low_score = first_of(customers_key(place, tenant, 'low'))
  line.competes = user and low_user and not reserve_only
  local passed = line.competes and tonumber(Db.call('HGET', Keys.low_passed .. place, tenant)) or 0
  if low_user and not reserve_only and (not user or (passed + 1) % LOW_EVERY == 0) then
    user, score, line.priority = low_user, low_score, 'low'
  end
  line.user, line.order = user or tenant .. ':', { tenant_score, score or 0 }
  return line
end

local function goes_first(line, other)
  for i = 1, #line.order do
    if line.order[i] ~= other.order[i] then
      return line.order[i] < other.order[i]
    end
  end
  return false
end

local function has_room(queue, lane)
  local owner = owner_of(lane)
  if not owner then
    return Pools.total(queue.lanes[lane] == true and queue.pools or queue.lanes[lane], 'open') > 0
  end
  local worker = is_in_view(lane) and State.worker(owner)
  return worker and not worker.silent and Slots.room(worker) > 0
end

function FairQueue.has_room(queue)
  for lane in pairs(queue.lanes) do
    if has_room(queue, lane) then
      return true
    end
  end
  return false
end

-- The line whose turn it is, among the lanes that have a worker with room. Its first call is `id`.
function FairQueue.next_line(queue, reserve_only)
  FairQueue.sort(queue)
  local best
  for lane in pairs(queue.lanes) do
    local is_open = has_room(queue, lane)
    local owner = is_open and State.worker(owner_of(lane)) -- A draining one's slots are no part of the reserve.
    local line = is_open and line_in(queue, lane, reserve_only and not (owner and owner.draining))
    if line then
      line.lane, line.key = lane, line_key(line.place, line.user, line.priority)
      local id, since = first_of(line.key)
      line.id, line.order[3] = id, since or 0
      best = best and not goes_first(line, best) and best or line
    end
  end
  if best and best.competes then
    Db.call('HINCRBY', Keys.low_passed .. best.place, tenant_of(best.user), 1)
  end
  return best
end

-- Where one line holds all that waits, there is nothing to choose: gives up to `most` of its calls.
function FairQueue.calls_of(queue, line, most)
  local tenant, other = tenant_of(line.user), line.priority == 'low' and 'normal' or 'low'
  local is_alone = most > 1 and next(queue.lanes) == line.lane and not next(queue.lanes, line.lane)
    and Db.call('ZCARD', Keys.fair_tenants .. line.place) == 1
    and Db.call('ZCARD', customers_key(line.place, tenant, line.priority)) == 1
    and Db.call('EXISTS', customers_key(line.place, tenant, other)) == 0
  return is_alone and Db.call('ZRANGE', line.key, 0, most - 1) or { line.id }
end

-- Take out of a line what is no waiting call.
function FairQueue.discard(queue, line, id)
  Db.call('ZREM', line.key, id or '')
  Shares.note_change(queue, line.user)
end

-- For up to `most` lines, in the order of their turns: a waiting call's id, and how many wait.
function FairQueue.sizes(queue, most)
  local found = {}
  for lane in pairs(queue.lanes) do
    local place = queue.name .. ':' .. lane
    for _, tenant in ipairs(Db.call('ZRANGE', Keys.fair_tenants .. place, 0, most - 1)) do
      for _, priority in ipairs({ 'normal', 'low' }) do
        for _, user in ipairs(Db.call('ZRANGE', customers_key(place, tenant, priority), 0, most - 1)) do
          local key = line_key(place, user, priority)
          found[#found + 1] = { (first_of(key)), Db.call('ZCARD', key) }
          if #found == most then
            return found
          end
        end
      end
    end
  end
  return found
end

return FairQueue
