-- Give the ledger an id, unless it has one. The database records it: see archive/ownership.py.
-- In:  name
-- Out: a list that holds the ledger's id

local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('HSETNX', Keys.storage, 'ledger', args.name)
  return { Db.call('HGET', Keys.storage, 'ledger') }
end
