-- In:  ended (true for those too)
-- Out: the open alerts, those that have ended, and how long ago the last check was

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  return {
    Db.call('HVALS', Keys.open_alerts),
    args.ended and Db.call('LRANGE', Keys.ended_alerts, 0, -1) or {},
    Batch.now - (tonumber(Db.call('HGET', Keys.alert_check, 'at')) or Batch.now),
  }
end
