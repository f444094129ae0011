-- Record the store or the database that this ledger belongs with, unless it already has one.
-- In:  kind, identity
-- Out: a list that holds the id which is now recorded

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

return function(args)
  if Db.call('HSETNX', Keys.storage, args.kind, args.identity) == 1 and args.kind == 'database' then
    Deadlines.set('backfill', 'all|', Batch.now)
  end
  return { Db.call('HGET', Keys.storage, args.kind) }
end
