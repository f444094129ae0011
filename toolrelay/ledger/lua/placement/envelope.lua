-- A Celery message (protocol 2, as kombu's Redis transport stores it) that says "look at this call".
-- Call ids hold nothing that JSON must escape.

local Batch = require('batch')
local Records = require('records')

local Envelope = {}

-- What a worker needs in order to validate a call. `fields` holds the JSON text of `arguments`,
-- `context` and any `validated` and `secrets`, and any `trace`.
function Envelope.assignment(call, run, fields)
  fields.tool, fields.version, fields.revision = call.tool, call.version, call.revision
  fields.tool_call_id, fields.iteration, fields.stamp = call.tool_call_id, call.iteration, Records.stamp(call)
  fields.approved, fields.asked_version = call.approved, call.asked_version
  fields.edited, fields.edited_earlier = call.edited, call.edited_earlier
  fields.tenant, fields.customer, fields.conversation_id = run.tenant, run.customer, run.conversation_id
  fields.scope = run.scope
  fields.approved_by = call.approved and (call.decided_by_person or call.decided_by)
  return cjson.encode(fields)
end

-- An `inline` assignment saves the worker a round trip. It may be stale, which the claim finds.
function Envelope.wrap(queue, call_id, inline)
  Batch.turn = Batch.turn + 1
  return '{"body":"[[\\"' .. call_id .. '\\"],{},'
    .. '{\\"callbacks\\":null,\\"errbacks\\":null,\\"chain\\":null,\\"chord\\":null}]",'
    .. '"content-encoding":"utf-8","content-type":"application/json",'
    .. '"properties":{"correlation_id":"' .. call_id .. '","delivery_mode":2,"priority":0,'
    .. '"delivery_info":{"exchange":"","routing_key":' .. cjson.encode(queue) .. '},'
    .. '"delivery_tag":"' .. string.format('%.0f', Batch.turn) .. '"},'
    .. '"headers":{"lang":"py","task":"toolrelay.call","id":"' .. call_id
    .. (inline and '","assignment":' .. inline or '"') .. '}}'
end

function Envelope.call_id(message)
  return string.match(message, '"correlation_id":"([^"]*)"')
end

return Envelope
