-- Take a customer's name out of the alerts that are open, ended or still to be sent.
-- In:  customer

local Db = require('db')
local Keys = require('keys')

local function without(customer, text)
  local alert = Db.decode(text)
  if alert and alert.named_customer == customer then
    alert.text, alert.named_customer = alert.anonymous_text, nil
    return cjson.encode(alert)
  end
end

local function erase_from_hash(key, customer)
  local fields = Db.call('HGETALL', key)
  for i = 1, #fields, 2 do
    local alert = without(customer, fields[i + 1])
    if alert then
      Db.call('HSET', key, fields[i], alert)
    end
  end
end

return function(args)
  -- A check that is under way would store the name again.
  if Db.call('EXISTS', Keys.alert_check) == 1 then
    Db.call('HINCRBY', Keys.alert_check, 'revision', 1)
  end
  erase_from_hash(Keys.open_alerts, args.customer)
  for _, receiver in ipairs(Db.call('ZRANGE', Keys.alert_receivers, 0, -1)) do
    erase_from_hash(Keys.alert_messages .. receiver, args.customer)
  end
  for i, text in ipairs(Db.call('LRANGE', Keys.ended_alerts, 0, -1)) do
    local alert = without(args.customer, text)
    if alert then
      Db.call('LSET', Keys.ended_alerts, i - 1, alert)
    end
  end
end
