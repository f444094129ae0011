-- The last step, once the store has deleted it.
-- In:  folder

local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('UNLINK', Keys.folder .. args.folder)
  Db.call('SREM', Keys.condemned, args.folder)
end
