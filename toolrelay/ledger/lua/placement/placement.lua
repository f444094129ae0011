-- Giving ready calls to workers. A ready call is either placed on a worker, where it holds a slot,
-- or waits in a lane of its queue. Calls are placed in the batch that makes them ready or frees a slot.
--
--   choice.lua       which worker          fair_queue.lua   which call
--   slots.lua        each worker's slots   shares.lua       each customer's slots
--   messages.lua     telling the worker    recall.lua       taking a call back from a worker
--   isolation.lua    calls that crash their worker
--   ../batches/      calls that share a slot
--   ../sessions/     calls that must go to one worker

local Batch = require('batch')
local Builds = require('builds')
local Candidates = require('candidates')
local Changes = require('changes')
local Choice = require('choice')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local FairQueue = require('fair_queue')
local Hosting = require('hosting')
local Isolation = require('isolation')
local Keys = require('keys')
local Members = require('members')
local Messages = require('messages')
local Newcomers = require('newcomers')
local Pools = require('pools')
local Probes = require('probes')
local Records = require('records')
local Shares = require('shares')
local Slots = require('slots')
local State = require('state')
local Trials = require('trials')

local Placement = {}

local MAX_STEPS = 200
local CHECKED_AT_ONCE = 200
local PROBE_AMONG = 50

local function wait_in_lane(queue, call)
  if call.group and Pools.for_call(queue, call)[1] then
    Isolation.add(queue, call)
  else
    FairQueue.add(queue, call)
  end
  if call.max_batch then
    Candidates.add(call, 'in_lane')
  end
  Changes.save_call(call)
  Batch.to_fill[queue.name] = true
end

local function place(call, worker)
  if not (call.max_batch and Candidates.follow_or_lead(call, worker)) then
    Messages.send(call, worker)
  end
end

local function leave_lane(queue, call)
  if Isolation.is_waiting(call) then
    Isolation.remove(queue, call)
    Batch.to_fill[queue.name] = true
  elseif Newcomers.is_waiting(call) then
    Newcomers.remove(call)
  elseif call.lane then
    FairQueue.remove(queue, call)
  end
end

-- The call has become ready. Where nobody is ahead of it, it goes straight to a worker.
function Placement.join(call)
  local queue, run = State.queue(call.queue), Records.run_of(call)
  Db.postpone('ZADD', Keys.ready .. queue.name, call.queued_at, call.id)
  Shares.note_use(queue, call, run)
  if call.session then
    Hosting.check(call)
  elseif call.max_batch then
    Members.count_demand(call, 1)
  end
  -- A slot that this batch has freed may be owed to another of its worker's queues.
  local is_first = not (next(queue.lanes) or queue.has_suspects or Batch.slots_freed or call.group)
  local worker = queue.probes and not call.session and Probes.worker_for(queue, call)
    or is_first and Shares.may_take_a_slot(queue, run) and Choice.worker(queue, call)
  if worker then
    return place(call, worker)
  end
  wait_in_lane(queue, call)
  Deadlines.set('call', call.id, call.queued_at + call.queue_timeout)
  if queue.pools[2] then
    Trials.note_waiting(queue, call)
  end
end

-- The call is ready, and its worker has gathered it into the slot of this batch's leader.
function Placement.share_slot(call, leader)
  Db.postpone('ZADD', Keys.ready .. call.queue, call.queued_at, call.id)
  Members.count_demand(call, 1)
  call.placed_on, call.taken_up, call.shares_slot = leader.placed_on, true, true
  Deadlines.set('call', call.id, math.min(Batch.now + Batch.lease, call.queued_at + call.queue_timeout))
end

-- A probe is due, and no new call may come. Look for one among the oldest and the newest that wait.
function Placement.send_probe(queue)
  for _, range in ipairs({ { 0, PROBE_AMONG - 1 }, { -PROBE_AMONG, -1 } }) do
    for _, id in ipairs(Db.call('ZRANGE', Keys.ready .. queue.name, range[1], range[2])) do
      local call = Records.load_call(id)
      local worker = call and call.lane and not call.session and queue.probes and Probes.worker_for(queue, call)
      if worker then
        leave_lane(queue, call)
        return Messages.send(call, worker)
      end
    end
  end
end

-- The call is no longer ready. With `claimant`, that worker has claimed it, and it holds a slot there.
function Placement.leave(call, claimant)
  Db.postpone('ZREM', Keys.ready .. call.queue, call.id)
  if call.max_batch then
    Members.count_demand(call, -1)
  end
  if call.lane then
    leave_lane(State.queue(call.queue), call)
  end
  if call.placed_on ~= claimant then -- A worker that was slow may still be the first to claim.
    Slots.free(call)
    if State.worker(claimant) then
      Slots.hold(call, State.worker(claimant))
    end
  end
  Slots.confirm(call)
end

-- False if the call stays where it is.
local function place_or_move(queue, line, id)
  local call = id and Records.load_call(id)
  if not (call and call.lane == line.lane) then
    FairQueue.discard(queue, line, id)
    return true
  elseif call.session and not Hosting.find(queue, call) then
    FairQueue.remove(queue, call)
    Newcomers.add(queue, call)
    return true
  end
  local worker = not call.group and Choice.worker(queue, call)
  if not (worker or call.group) and FairQueue.lane_for(queue, call) == call.lane then
    return false
  end
  FairQueue.remove(queue, call)
  if worker then
    place(call, worker)
  else
    wait_in_lane(queue, call)
  end
  return true
end

local function has_waited(id)
  local call = id and Records.load_call(id)
  return call and call.queued_at and call.queued_at < Batch.now
end

-- Serve the line whose turn it is, with up to `most` calls. Gives how many it placed or moved.
local function step(queue, most)
  if queue.has_suspects and Isolation.step(queue) then
    return 1
  elseif not FairQueue.has_room(queue) then
    return 0
  end
  local reserve_only = Shares.only_reserve_is_free(queue)
  local line = FairQueue.next_line(queue, reserve_only)
  if not line then
    return 0
  end
  local is_alone = line.priority == 'normal' and Shares.lone_user(queue) == line.user
  -- New customers can keep a queue full, so that every slot that comes free looks like the reserve.
  -- Once they hold the whole reserve, they wait their turn with everyone else.
  if reserve_only and not is_alone and Shares.reserve_is_in_use(queue) and has_waited(line.id) then
    line = FairQueue.next_line(queue, false) or line
  end
  local done = 0
  for _, id in ipairs(FairQueue.calls_of(queue, line, math.min(most, Pools.total(queue.pools, 'free')))) do
    if (done > 0 and not is_alone and Shares.only_reserve_is_free(queue)) or not place_or_move(queue, line, id) then
      break
    end
    done = done + 1
  end
  if not line.id then
    FairQueue.discard(queue, line)
    return 1
  end
  return done
end

local function waiting_queues()
  local queues = {}
  for name in pairs(Batch.to_fill) do
    local queue = State.queue(name)
    queues[#queues + 1] = (next(queue.lanes) or queue.has_suspects) and queue or nil
  end
  Batch.to_fill = {}
  table.sort(queues, function(a, b) return (a.served or 0) < (b.served or 0) end)
  return queues
end

-- Fill the free slots of the queues that this batch has touched. The queues take turns, since they
-- may share workers. True if there was more to do than one batch may.
function Placement.fill()
  if Batch.pools_changed then
    local ok, why = pcall(Builds.review)
    if not ok then
      Damage.report(Keys.builds, tostring(why))
    end
  end
  while next(Batch.to_fill) and Batch.placement_steps < MAX_STEPS do
    local queues = waiting_queues()
    for _, queue in ipairs(queues) do
      local ok, done = pcall(step, queue, queues[2] and 1 or MAX_STEPS - Batch.placement_steps)
      if not ok then
        Damage.report(Keys.ready .. queue.name, tostring(done))
      elseif done > 0 then
        Batch.placement_steps, Batch.to_fill[queue.name] = Batch.placement_steps + done, true
        queue.served = math.max(Batch.now, (queues[#queues].served or 0) + 1)
        State.save('queues', queue)
      end
    end
  end
  return Batch.placement_steps >= MAX_STEPS
end

function Placement.end_batch()
  Placement.fill()
  for name in pairs(Batch.changed_users) do
    local ok, why = pcall(FairQueue.sort, State.queue(name))
    if not ok then
      Damage.report(Keys.ready .. name, tostring(why))
    end
  end
  State.flush()
end

local function keeper_of(call)
  return Isolation.is_waiting(call) and Isolation or Newcomers.is_waiting(call) and Newcomers or FairQueue
end

-- Put back in its lane any of the queue's oldest calls that damage has cut off from it.
function Placement.find_strays(name)
  local queue = State.queue(name)
  FairQueue.sort(queue)
  for _, id in ipairs(Db.call('ZRANGE', Keys.ready .. name, 0, CHECKED_AT_ONCE - 1)) do
    local call = Records.load_call(id)
    if not (call and Records.is_ready(call)) then
      Db.call('ZREM', Keys.ready .. name, id)
    elseif call.placed_on or call.lane and keeper_of(call).has(queue, call) then
      return
    else
      leave_lane(queue, call)
      wait_in_lane(queue, call)
    end
  end
end

return Placement
