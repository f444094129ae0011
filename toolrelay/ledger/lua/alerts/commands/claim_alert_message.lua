-- Take a receiver's next message. It is due again if it is not finished within `hold`.
-- In:  receiver, hold
-- Out: the time and the alert, or nothing

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local line = Keys.alert_line .. args.receiver
  local id = Db.call('ZRANGE', line, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not id then
    return false
  end
  local owed = Db.call('HMGET', Keys.alert_messages .. args.receiver, id .. ':firing', id .. ':resolved')
  if not (owed[1] or owed[2]) then
    Db.call('ZREM', line, id)
    return false
  end
  Db.call('ZADD', line, Batch.now + args.hold, id)
  return { Batch.now, owed[1] or owed[2] }
end
