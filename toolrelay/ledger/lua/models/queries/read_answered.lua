-- In:  origin (a digest of a server and a model)
-- Out: 1 if it has ever answered this fleet

local Db = require('db')
local Keys = require('keys')

return function(args)
  return Db.call('EXISTS', Keys.model_answered .. args.origin)
end
