-- A worker's heartbeat: list it for one more lease, and correct the count of its slots.
-- In:  name, capacity, busy (how many calls it has), stuck, waits (for how many replicas)
-- Out: whether it is to drain, and whether it should fail its health check; nothing if it is no longer listed

local Batch = require('batch')
local Builds = require('builds')
local Db = require('db')
local Deadlines = require('deadlines')
local Ejection = require('ejection')
local Keys = require('keys')
local Pools = require('pools')
local Records = require('records')
local Slots = require('slots')
local State = require('state')
local Trials = require('trials')

-- A worker that has lost any of these registers again, which puts them back.
local function is_whole(offer, worker)
  return offer and Db.call('HEXISTS', Keys.offers, offer) == 1 and Db.call('EXISTS', Keys.definitions) == 1
    and worker and State.pool(worker.pool) and Db.call('EXISTS', Keys.pool_tools .. worker.pool) == 1
end

return function(args)
  local stored, worker = Db.call('HGET', Keys.workers, args.name), State.worker(args.name)
  if not is_whole((Db.decode(stored) or {}).offer, worker) then
    return false
  end
  local listing = string.gsub(stored, '"stuck":%d+', '"stuck":' .. args.stuck, 1)
  listing = string.gsub(listing, '"wait_replicas":%d+', '"wait_replicas":' .. args.waits, 1)
  if listing ~= stored then
    Db.call('HSET', Keys.workers, args.name, listing)
  end
  Deadlines.set('worker', args.name, Batch.now + Batch.lease)

  local function is_held(id)
    local call = Records.load_call(id)
    return call and call.placed_on == args.name
  end
  local is_kept = worker.isolating and State.queue(worker.isolating).isolating == worker.name
  Pools.join_queues(State.pool(worker.pool))
  Slots.change(worker, {
    capacity = args.capacity,
    seen = Batch.now,
    silent = false,
    isolating = is_kept and worker.isolating or false,
  })
  Slots.recount(worker, worker.held > args.busy and is_held)
  Deadlines.ensure('slots', '', Batch.now + Batch.lease)
  if worker.ejected then
    Ejection.check(worker)
  end
  Trials.note_room(State.pool(worker.pool))
  return { worker.draining == true, Builds.is_relieved(worker) }
end
