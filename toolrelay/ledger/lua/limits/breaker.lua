-- A tool's circuit breaker: { recent, where, open_until, probe }. `recent` has a 1 for each failure and a
-- 0 for each success among its last calls, and `where` a short mark of the worker of each.
-- `settings` is { failure_rate, min_calls, cooldown }.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local Records = require('records')
local State = require('state')

local Breaker = {}

local MARK = 4
local SEVERAL = '----'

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

local function mark_of(call)
  local worker = call.attempts[1].worker
  for _, attempt in ipairs(call.attempts) do
    if attempt.worker ~= worker and Records.FAILURES[call.status] then
      return SEVERAL
    end
  end
  return string.sub(redis.sha1hex(Records.last_attempt(call).worker), 1, MARK)
end

-- Whether the calls fail as often without those of the worker that failed most.
local function fails_on_others(breaker, settings)
  local calls, failures, worst, all = {}, {}, nil, 0
  for i = 1, #breaker.recent do
    local mark = string.sub(breaker.where, (i - 1) * MARK + 1, i * MARK)
    local failed = tonumber(string.sub(breaker.recent, i, i))
    calls[mark], failures[mark], all = (calls[mark] or 0) + 1, (failures[mark] or 0) + failed, all + failed
    worst = mark ~= SEVERAL and failures[mark] > (failures[worst] or 0) and mark or worst
  end
  local others, failed = #breaker.recent - (calls[worst] or 0), all - (failures[worst] or 0)
  return failed >= (all > 3 and 2 or 1) and failed / others >= settings.failure_rate
end

-- Whether any other worker serves the tool. The call's own may have just died or begun to drain.
local function has_other_workers(call, worker)
  return Pools.workers_with(State.queue(call.queue), call.tool) > (worker and not worker.draining and 1 or 0)
end

local function is_too_many(breaker, call, worker, settings)
  local _, failures = string.gsub(breaker.recent, '1', '')
  return #breaker.recent == settings.min_calls and failures / #breaker.recent >= settings.failure_rate
    and (fails_on_others(breaker, settings) or not has_other_workers(call, worker))
end

function Breaker.record(call)
  local settings, failed = call.breaker, Records.FAILURES[call.status]
  local worker = State.worker(Records.last_attempt(call).worker)
  local is_excused = Records.CALLERS_FAULTS[call.error and call.error.type or '']
    or worker and worker.ejected and worker.ejected[call.tool]
  local judged = failed and not is_excused or call.status == 'succeeded' or call.status == 'tool_error'
  local breaker = Db.get_json(Keys.breaker .. call.tool) or {}
  local opened = { open_until = Batch.now + settings.cooldown }
  call.breaker = nil

  if breaker.probe == call.id then
    breaker.probe = nil
    if judged then
      breaker = failed and opened or {}
    end
  elseif judged and not breaker.open_until then
    local where = breaker.where or string.rep(SEVERAL, #(breaker.recent or ''))
    breaker.recent = string.sub((breaker.recent or '') .. (failed and 1 or 0), -settings.min_calls)
    breaker.where = string.sub(where .. mark_of(call), -MARK * settings.min_calls)
    if is_too_many(breaker, call, worker, settings) then
      breaker = opened
    end
  end
  Db.call('SET', Keys.breaker .. call.tool, cjson.encode(breaker))
end

return Breaker
