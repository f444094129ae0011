-- A Celery message (protocol 2, as kombu's Redis transport stores it) that says "look at this call".
-- Call ids and queue names hold nothing that JSON must escape.

local function envelope(queue, number, call_id)
  return '{"body":"[[\\"' .. call_id .. '\\"],{},'
    .. '{\\"callbacks\\":null,\\"errbacks\\":null,\\"chain\\":null,\\"chord\\":null}]",'
    .. '"content-encoding":"utf-8","content-type":"application/json",'
    .. '"headers":{"lang":"py","task":"toolrelay.call","id":"' .. call_id .. '"},'
    .. '"properties":{"correlation_id":"' .. call_id .. '","delivery_mode":2,"priority":0,'
    .. '"delivery_info":{"exchange":"","routing_key":"' .. queue .. '"},'
    .. '"delivery_tag":"' .. queue .. ':' .. number .. '"}}'
end

local function envelope_number(message)
  return tonumber(string.match(message, '"delivery_tag": ?"[^"]*:(%d+)"'))
end
