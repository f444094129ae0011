-- Where there is no store, files stay in Redis.
-- In:  folder, name
-- Out: a list that holds the file in base64

local Db = require('db')
local Keys = require('keys')

return function(args)
  return { Db.call('HGET', Keys.folder .. args.folder, args.name) }
end
