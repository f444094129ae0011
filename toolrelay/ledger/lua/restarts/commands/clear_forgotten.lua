-- In:  ids (of runs whose effects have been taken from the archive)

local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('SREM', Keys.forgotten, unpack(args.ids))
end
