-- Out: the latest reports of damage

local Db = require('db')
local Keys = require('keys')

return function()
  return Db.call('LRANGE', Keys.damage, 0, -1)
end
