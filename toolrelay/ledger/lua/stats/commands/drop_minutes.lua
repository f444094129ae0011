-- In:  tool, last (the start of the last minute that the archive has)

local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('ZREMRANGEBYSCORE', Keys.by_minute .. args.tool, '-inf', args.last + 59)
end
