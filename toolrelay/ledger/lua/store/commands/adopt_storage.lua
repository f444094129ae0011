-- Record the store or the database that this ledger belongs with, unless it already has one.
-- In:  kind, identity, take_over (the database has runs that this ledger must first catch up with)
-- Out: a list that holds the id which is now recorded

local Db = require('db')
local Keys = require('keys')
local Restarts = require('restarts')

return function(args)
  local is_new = Db.call('HSETNX', Keys.storage, args.kind, args.identity) == 1
  if is_new and args.kind == 'database' and not args.take_over then
    Restarts.note_compared()
  end
  return { Db.call('HGET', Keys.storage, args.kind) }
end
