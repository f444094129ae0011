-- Out: the latest deploys, newest first

local Db = require('db')
local Keys = require('keys')

return function()
  return Db.call('LRANGE', Keys.deploys, 0, -1)
end
