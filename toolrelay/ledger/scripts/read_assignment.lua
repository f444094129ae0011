-- In:  id
-- Out: what a worker needs in order to validate the call; nothing unless it is ready
-- Flags: no-writes

local call, run = load_call(args.id)
if not call or not is_ready(call) then
  return false
end
local _, key = split_id(call.id)
local fields = redis.call(
  'HMGET', keys.run .. run.id, 'call:' .. key, 'arguments:' .. key, 'context', 'trace', 'validated:' .. key
)
return { fields[1], run.tenant, run.conversation_id, unpack(fields, 2) }
