-- Finding the one call that crashes its worker, at no cost to the calls that ran beside it.
--
-- The calls that a worker had when it vanished are suspects. After a second such crash they wait in
-- Keys.suspects, and one of the queue's workers is emptied for them. They run there in groups, and
-- a group halves after each crash. Only a crash with no other call on the worker costs an attempt.

local Batch = require('batch')
local Changes = require('changes')
local Choice = require('choice')
local Db = require('db')
local FairQueue = require('fair_queue')
local Keys = require('keys')
local Messages = require('messages')
local Pools = require('pools')
local Records = require('records')
local Slots = require('slots')
local State = require('state')

local Isolation = {}

local LANE = 'suspects'
local ISOLATE_AFTER = 2
local MAX_CRASHES_WITH_PROGRESS = 10

-- Remember how many calls a worker had, for as long as their leases may take to lapse.
function Isolation.note_crash(worker)
  local key = Keys.crashed .. worker.name
  if worker.held > (tonumber(Db.call('GET', key)) or 0) then
    Db.call('SET', key, worker.held, 'PX', 3 * Batch.lease)
  end
end

-- A long job outlives many workers, and as a suspect would keep one to itself for hours. So a new
-- checkpoint clears it, but only so often: it may be leaking memory as it goes.
local function is_cleared_by_progress(call)
  if not (call.status == 'running' and Records.last_attempt(call).advanced) then
    return false
  end
  local crashes = 0
  for _, attempt in ipairs(call.attempts) do
    crashes = crashes + (attempt.advanced and attempt.error_type == 'worker_lost' and 1 or 0)
  end
  return crashes < MAX_CRASHES_WITH_PROGRESS
end

-- The call's worker has vanished with it. True if that worker had other calls too.
function Isolation.blame(call)
  local worker, key = State.worker(call.placed_on), Keys.crashed .. (call.placed_on or '')
  if worker then -- Leases lapse one by one, and some before their worker's listing does.
    Isolation.note_crash(worker)
  end
  local together = math.min(tonumber(Db.call('GET', key)) or 1, call.group or math.huge)
  call.crashes = is_cleared_by_progress(call) and 0 or (call.crashes or 0) + 1
  call.group = call.crashes >= ISOLATE_AFTER and math.max(math.ceil(together / 2), 1) or nil
  return together > 1
end

function Isolation.is_waiting(call)
  return call.lane == LANE
end

-- The largest groups go first, since they hold the calls that are most likely harmless.
function Isolation.add(queue, call)
  call.lane, queue.has_suspects = LANE, true
  Db.call('ZADD', Keys.suspects .. queue.name, -call.group, call.id)
  State.save('queues', queue)
end

function Isolation.remove(queue, call)
  call.lane = nil
  Db.call('ZREM', Keys.suspects .. queue.name, call.id)
end

function Isolation.has(queue, call)
  return queue.has_suspects and Db.call('ZSCORE', Keys.suspects .. queue.name, call.id)
end

local function may_take(queue, worker, call)
  for _, name in ipairs(Pools.for_call(queue, call)) do
    if name == worker.pool then
      return true
    end
  end
  return false
end

local function keep(queue, worker)
  queue.isolating = worker and worker.name
  State.save('queues', queue)
  if worker then
    Slots.change(worker, { isolating = queue.name, group = false })
  end
  return worker
end

local function let_go(queue, worker)
  if worker then
    Slots.change(worker, { isolating = false, group = false })
  end
  keep(queue, nil)
end

local function has_suspects(worker)
  return worker and worker.group and worker.held > 0
end

-- Do the next thing for the queue's suspects. False if there is nothing to do now.
function Isolation.step(queue)
  local worker = State.worker(queue.isolating)
  worker = worker and worker.isolating == queue.name and worker or nil
  local id = Db.call('ZRANGE', Keys.suspects .. queue.name, 0, 0)[1]
  if not id then
    if not has_suspects(worker) then
      queue.has_suspects = nil
      let_go(queue, worker)
    end
    return false
  end

  local call = Records.load_call(id)
  if not (call and Isolation.is_waiting(call)) then
    Db.call('ZREM', Keys.suspects .. queue.name, id)
  elseif not Pools.for_call(queue, call)[1] then -- It comes back when a worker has its tool.
    Isolation.remove(queue, call)
    FairQueue.add(queue, call)
    Changes.save_call(call)
  elseif not worker then
    return keep(queue, Choice.worker(queue, call, true)) ~= nil
  elseif worker.silent or not may_take(queue, worker, call) then
    if has_suspects(worker) then
      return false
    end
    let_go(queue, worker)
  elseif Slots.room(worker) > 0 and (worker.held == 0 or worker.group == call.group and worker.held < call.group) then
    Isolation.remove(queue, call)
    Slots.change(worker, { group = call.group })
    Messages.send(call, worker)
  else -- Its earlier calls may run for hours, so another worker may be empty first.
    local other = not has_suspects(worker) and Choice.worker(queue, call)
    if not (other and other.held == 0) then
      return false
    end
    let_go(queue, worker)
    keep(queue, other)
  end
  return true
end

return Isolation
