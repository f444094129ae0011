-- A draining worker stays listed, and keeps its slots and its heartbeats. It moves to a pool that
-- serves no queue, so no call is placed on it, and none waits for its version of a tool.

local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local Recall = require('recall')
local Slots = require('slots')

local Draining = {}

local POOL = 'draining'

function Draining.begin(worker)
  Slots.remove_worker(worker)
  worker.pool, worker.draining, worker.isolating, worker.group = POOL, true, nil, nil
  Pools.ensure(POOL, {}, { 'none@0' }) -- A heartbeat takes a pool with no tools for a damaged one.
  Slots.add_worker(worker)
  Recall.untaken(worker.name)

  local listing = Db.call('HGET', Keys.workers, worker.name)
  if listing then
    Db.call('HSET', Keys.workers, worker.name, (string.gsub(listing, '"state":"active"', '"state":"draining"', 1)))
    Catalog.touch()
  end
end

return Draining
