-- List a worker for one lease.
-- In:  name, worker (its listing), queues, offers, definitions

local Batch = require('batch')
local Catalog = require('catalog')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

return function(args)
  Db.call('HSET', Keys.workers, args.name, args.worker)
  Deadlines.set('worker', args.name, Batch.now + Batch.lease)
  Deadlines.ensure('slots', '', Batch.now) -- Once for all the workers that start together.
  Catalog.publish(args)
end
