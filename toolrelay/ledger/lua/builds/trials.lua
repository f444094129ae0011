-- A build on trial gets a tenth of the calls that an older build could take, and those that the older
-- builds have no room for. Where their tools differ, ledger/snapshot.py shares out new runs in the same way.

local Builds = require('builds')
local Catalog = require('catalog')
local Pools = require('pools')
local State = require('state')

local Trials = {}

local SHARE = 0.1 -- TRIAL_SHARE in builds/judgement.py.
-- Steps of this size spread evenly, and never fall in step with a pattern in the calls.
local GOLDEN_RATIO = 0.6180339887

local function on_trial(name)
  return (State.pool(name) or {}).standing == 'trial'
end

-- Where some of these pools are on trial and some are not: those to try first, and the others.
function Trials.split(queue, call, pools)
  local trial, settled = {}, {}
  for _, name in ipairs(pools) do
    table.insert(on_trial(name) and trial or settled, name)
  end
  if not (trial[1] and settled[1]) then
    return pools
  end
  queue.trial_point = ((queue.trial_point or 0) + GOLDEN_RATIO) % 1
  State.save('queues', queue)
  if queue.trial_point < SHARE and not call.attempts then
    return trial, settled
  end
  return settled, trial
end

local function set_crowded(pool, crowded)
  local build = Builds.read(pool.build)
  if build and build.crowded ~= crowded then
    build.crowded = crowded
    Builds.save(build)
    Catalog.touch()
  end
end

-- The call must wait. If that is for the older builds' version of its tool, more runs should get the new one.
function Trials.note_waiting(queue, call)
  local pools = Pools.for_call(queue, call)
  for _, name in ipairs(pools) do
    if on_trial(name) then
      return
    end
  end
  for _, name in ipairs(pools[1] and Pools.total(pools, 'open') == 0 and queue.pools or {}) do
    if on_trial(name) then
      set_crowded(State.pool(name), true)
    end
  end
end

-- With each heartbeat of a worker of this pool.
function Trials.note_room(pool)
  if pool.standing ~= 'trial' then
    return
  end
  for _, name in ipairs(pool.queues) do
    if next(State.queue(name).lanes) then
      return
    end
  end
  set_crowded(pool, nil)
end

return Trials
