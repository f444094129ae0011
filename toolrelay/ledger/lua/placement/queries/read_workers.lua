-- Out: each live worker's listing

local Db = require('db')
local Keys = require('keys')

return function()
  return Db.call('HVALS', Keys.workers)
end
