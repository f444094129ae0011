-- Out: the ids of the store and the database, by kind; and 1 if the ledger has ever had a run

local Db = require('db')
local Keys = require('keys')

return function()
  return { Db.call('HGETALL', Keys.storage), Db.call('EXISTS', Keys.last_position) }
end
