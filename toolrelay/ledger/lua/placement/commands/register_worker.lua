-- List a worker for one lease, and begin to give it calls.
-- In:  name, worker (its listing), queues, offers, definitions; and for placement: pool, served (its
--      queues), tools (each as `TOOL@VERSION`), build, started_at, draining, capacity, take_up, limits
-- Out: whether it should fail its health check

local Batch = require('batch')
local Builds = require('builds')
local Catalog = require('catalog')
local Db = require('db')
local Deadlines = require('deadlines')
local Draining = require('draining')
local Ejection = require('ejection')
local Keys = require('keys')
local Pools = require('pools')
local Recall = require('recall')
local Slots = require('slots')
local State = require('state')

return function(args)
  local known = State.worker(args.name)
  if known and known.started_at ~= args.started_at and args.draining then
    return false -- Its successor has taken the name.
  elseif known and known.started_at ~= args.started_at then -- It has been restarted under the same name.
    Recall.drop_worker(args.name, true)
    Builds.review()
    known = nil
  elseif known then
    Slots.remove_worker(known)
  end

  local worker = known or { name = args.name, started_at = args.started_at, held = 0, untaken = 0 }
  worker.pool, worker.capacity, worker.take_up, worker.seen = args.pool, args.capacity, args.take_up, Batch.now
  Pools.ensure(args.pool, args.served, args.tools)
  worker.build, State.pool(args.pool).build = args.build, args.build
  State.pool(args.pool).limits = args.limits
  Slots.add_worker(worker)
  Slots.recount(worker)
  Ejection.regroup(worker)

  Db.call('HSET', Keys.workers, args.name, args.worker)
  Deadlines.set('worker', args.name, Batch.now + Batch.lease)
  if args.draining or worker.draining then
    args.queues = {} -- Its tools are not its queues' latest.
    Draining.begin(worker)
  end
  Catalog.publish(args)
  Builds.review()
  return Builds.is_relieved(worker)
end
