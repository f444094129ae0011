-- Take or keep the turn to copy runs to the archive. Two copying at once would only waste work.
-- In:  claimant, limit, age (how long a run must have been idle)
-- Out: the ids of the oldest runs, or nothing while it is another orchestrator's turn

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Restarts = require('restarts')

return function(args)
  if (Db.call('GET', Keys.archiver) or args.claimant) ~= args.claimant then
    return false
  elseif not Restarts.read().is_compared then -- A run from a backup must not replace its later copy.
    return false
  end
  local ids = Db.call('ZRANGE', Keys.outbox, '-inf', Batch.now - args.age, 'BYSCORE', 'LIMIT', 0, args.limit)
  if ids[1] then
    Db.call('SET', Keys.archiver, args.claimant, 'PX', Batch.lease)
  end
  return ids
end
