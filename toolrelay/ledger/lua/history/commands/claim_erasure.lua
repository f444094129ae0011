-- Take an erasure that is due, or with `id`, keep one. It is due again after some leases.
-- Two orchestrators that work on one erasure do no harm.
-- Out: a list that holds its id, if there is one

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local id = args.id or Db.call('ZRANGE', Keys.erasures, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if id then
    Db.call('ZADD', Keys.erasures, 'XX', Batch.now + (args.due_in or 3 * Batch.lease), id)
  end
  return { id }
end
