-- A Celery message (protocol 2, as kombu's Redis transport stores it) that says "look at this call".
-- Call ids hold nothing that JSON must escape.

local Batch = require('batch')
local Index = require('index')
local Records = require('records')
local Sessions = require('sessions')
local Text = require('text')

local Envelope = {}

-- What a worker needs in order to validate a call. `fields` holds the JSON text of `arguments`,
-- `context` and any `validated` and `secrets`, and any `trace`.
function Envelope.assignment(call, run, fields)
  return cjson.encode({
    arguments = fields.arguments, context = fields.context, trace = fields.trace,
    validated = fields.validated, secrets = fields.secrets,
    tool = call.tool, version = call.version, revision = call.revision,
    tool_call_id = call.tool_call_id, iteration = call.iteration, stamp = Records.stamp(call),
    approved = call.approved, asked_version = call.asked_version,
    approved_by = call.approved and (call.decided_by_person or call.decided_by),
    edited = call.edited, edited_earlier = call.edited_earlier,
    tenant = run.tenant, customer = run.customer, conversation_id = run.conversation_id, scope = run.scope,
    in_session = call.session and Sessions.of(call).opened_at and true,
  })
end

-- An `inline` assignment saves the worker a round trip. It may be stale, which the claim finds.
function Envelope.wrap(queue, call_id, inline)
  Batch.turn = Batch.turn + 1
  return '{"body":"[[\\"' .. call_id .. '\\"],{},'
    .. '{\\"callbacks\\":null,\\"errbacks\\":null,\\"chain\\":null,\\"chord\\":null}]",'
    .. '"content-encoding":"utf-8","content-type":"application/json",'
    .. '"properties":{"correlation_id":"' .. call_id .. '","delivery_mode":2,"priority":0,'
    .. '"delivery_info":{"exchange":"","routing_key":' .. Text.json(queue) .. '},'
    .. '"delivery_tag":"' .. Index.position_at(Batch.turn) .. '"},'
    .. '"headers":{"lang":"py","task":"toolrelay.call","id":"' .. call_id
    .. (inline and '","assignment":' .. inline or '"') .. '}}'
end

function Envelope.call_id(message)
  return string.match(message, '"correlation_id":"([^"]*)"')
end

return Envelope
