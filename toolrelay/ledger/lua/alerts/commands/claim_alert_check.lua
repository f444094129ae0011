-- Take or keep the turn to check the alerts' conditions.
-- In:  claimant, hold, receivers (a digest of each address that this orchestrator sends alerts to)
-- Out: the time, the revision, what the last check remembered, the open alerts and the number of
--      doubts; or nothing while it is another orchestrator's turn

local Batch = require('batch')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')

local RECEIVER_KEPT = 600000

return function(args)
  for _, receiver in ipairs(args.receivers) do
    Db.call('ZADD', Keys.alert_receivers, Batch.now, receiver)
  end
  if (Db.call('GET', Keys.alert_checker) or args.claimant) ~= args.claimant then
    return false
  end
  Db.call('SET', Keys.alert_checker, args.claimant, 'PX', args.hold)
  Db.call('ZREMRANGEBYSCORE', Keys.alert_receivers, '-inf', Batch.now - RECEIVER_KEPT)
  local last = Db.call('HMGET', Keys.alert_check, 'revision', 'replicas')
  local doubts = Index.count(Keys.call_index, 'doubt')
  return { Batch.now, tonumber(last[1]) or 0, last[2], Db.call('HVALS', Keys.open_alerts), doubts }
end
