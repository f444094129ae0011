-- In:  known (a revision)
-- Out: nothing if that is still the revision; else it, the workers' listings and each queue's offer

local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local revision = Catalog.revision()
  return revision ~= args.known and { revision, Db.call('HVALS', Keys.workers), Db.call('HGETALL', Keys.queue_offers) }
end
