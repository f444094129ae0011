-- Store what read_format_1_offer.lua gave in the form of format 2, unless another process has done so.
-- In:  queue, offer (its digest), offers, definitions

local Batch = require('batch')
local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local stored = Db.call('HGET', Keys.format_1_published, args.queue)
  if stored then
    Catalog.store(args.offers, args.definitions)
    Catalog.remember_queue(args.queue, args.offer, (Db.decode(stored) or {}).at or Batch.now)
    Catalog.touch()
    Db.call('HDEL', Keys.format_1_published, args.queue)
  end
end
