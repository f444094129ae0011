-- All the data has moved, so work may go on.

local Db = require('db')
local Keys = require('keys')

return function()
  Db.call('DEL', Keys.migrating_from)
end
