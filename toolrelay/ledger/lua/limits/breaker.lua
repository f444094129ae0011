-- A tool's circuit breaker: { recent, open_until, probe }. `recent` has a 1 for each failure and a
-- 0 for each success among its last calls. `settings` is { failure_rate, min_calls, cooldown }.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Breaker = {}

function Breaker.refuses(call)
  local breaker = Db.get_json(Keys.breaker .. call.tool)
  if not breaker or not breaker.open_until then
    return false
  end
  return Batch.now < breaker.open_until or (breaker.probe or call.id) ~= call.id
end

function Breaker.admit(call, settings)
  call.breaker = settings
  local breaker = Db.get_json(Keys.breaker .. call.tool)
  if breaker and breaker.open_until then
    breaker.probe = call.id
    Db.call('SET', Keys.breaker .. call.tool, cjson.encode(breaker))
  end
end

function Breaker.record(call)
  local settings, failed = call.breaker, Records.FAILURES[call.status]
  local judged = failed or call.status == 'succeeded' or call.status == 'tool_error'
  local breaker = Db.get_json(Keys.breaker .. call.tool) or {}
  local opened = { open_until = Batch.now + settings.cooldown }
  call.breaker = nil

  if breaker.probe == call.id then
    breaker.probe = nil
    if judged then
      breaker = failed and opened or {}
    end
  elseif judged and not breaker.open_until then
    breaker.recent = string.sub((breaker.recent or '') .. (failed and 1 or 0), -settings.min_calls)
    local _, failures = string.gsub(breaker.recent, '1', '')
    if #breaker.recent == settings.min_calls and failures / #breaker.recent >= settings.failure_rate then
      breaker = opened
    end
  end
  Db.call('SET', Keys.breaker .. call.tool, cjson.encode(breaker))
end

return Breaker
