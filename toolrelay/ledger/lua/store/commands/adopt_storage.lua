-- Record the store or the database that this ledger belongs with, unless it already has one.
-- In:  kind, identity, take_over (the database has runs that this ledger must first catch up with)
-- Out: a list that holds the id which is now recorded

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Restarts = require('restarts')

return function(args)
  if Db.call('HSETNX', Keys.storage, args.kind, args.identity) == 1 and args.kind == 'database' then
    Deadlines.set('backfill', 'all|', Batch.now)
    if not args.take_over then
      Restarts.note_compared()
    end
  end
  return { Db.call('HGET', Keys.storage, args.kind) }
end
