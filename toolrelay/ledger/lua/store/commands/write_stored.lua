-- Where there is no store, files stay in Redis.
-- In:  folder, name, content (in base64)

local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('HSET', Keys.folder .. args.folder, args.name, args.content)
end
