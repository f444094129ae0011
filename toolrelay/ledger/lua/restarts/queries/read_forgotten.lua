-- Out: the ids of some runs that forget_run.lua took out, and whose effects are yet to be taken from the archive

local Db = require('db')
local Keys = require('keys')

local AT_ONCE = 100

return function()
  return Db.call('SRANDMEMBER', Keys.forgotten, AT_ONCE)
end
