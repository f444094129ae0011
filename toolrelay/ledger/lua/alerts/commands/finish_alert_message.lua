-- In:  receiver, alert_id, kind; retry_in, unless it has arrived or is given up

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local line, messages = Keys.alert_line .. args.receiver, Keys.alert_messages .. args.receiver
  local id = args.alert_id
  if Db.call('HEXISTS', messages, id .. ':' .. args.kind) == 0 then
    return -- It was finished before, and the next message may be on its way.
  elseif args.retry_in then
    Db.call('ZADD', line, Batch.now + args.retry_in, id)
    return
  end
  Db.call('HDEL', messages, id .. ':' .. args.kind)
  if Db.call('HEXISTS', messages, id .. ':resolved') == 1 then
    Db.call('ZADD', line, Batch.now, id)
  else
    Db.call('ZREM', line, id)
  end
end
