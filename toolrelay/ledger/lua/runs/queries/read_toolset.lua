-- In:  digest
-- Out: a list that holds the tools' JSON

local Db = require('db')
local Keys = require('keys')

return function(args)
  return { Db.call('HGET', Keys.toolset .. args.digest, 'tools') }
end
