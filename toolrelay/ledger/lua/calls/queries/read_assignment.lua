-- In:  id
-- Out: what a worker needs in order to validate the call; nothing unless it is ready

local Db = require('db')
local Envelope = require('envelope')
local Family = require('family')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local call, run = Records.load_call(args.id)
  if not call or not Records.is_ready(call) then
    return false
  end
  local _, key = Records.split_id(call.id)
  local hash = Keys.run .. run.id
  local row = Db.call('HMGET', hash, 'arguments:' .. key, 'context', 'trace', 'validated:' .. key)
  local secrets = Db.call('HGET', Keys.run .. Family.top(run).id, 'secrets')
  return Envelope.assignment(call, run, {
    arguments = row[1], context = row[2], trace = row[3] or nil, validated = row[4] or nil, secrets = secrets or nil,
  })
end
