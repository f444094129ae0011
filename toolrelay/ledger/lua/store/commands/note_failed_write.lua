-- In:  kind (of storage)

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('SET', Keys.failed_write .. args.kind, '', 'PX', Batch.lease)
end
