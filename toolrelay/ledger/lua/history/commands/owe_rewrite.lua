-- Note that Redis's files hold something that has been erased. See claim_rewrite.lua.

local Db = require('db')
local Keys = require('keys')

return function()
  Db.call('INCR', Keys.rewrite_owed)
end
