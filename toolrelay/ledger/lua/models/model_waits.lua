-- Choosing the model for a run's next request, or parking the run until one can take it.
--
-- `run.tries` lasts for one turn:
--
--   failed, not_before    by model: how often it has failed, and when it may be asked again
--   spent                 by model: it is not to be asked again
--   only                  the one model to ask next, after a reply that was merely unusable
--   error, give_up_at     the last failure, and when to stop waiting for a model that is down
--   told                  the cause that the trace last gave

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local ModelBreakers = require('model_breakers')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')
local RunState = require('run_state')
local StorageWaits = require('storage_waits')

local ModelWaits = {}

local LET_GO_BATCH = 200
local PERMITS_CHECKED = 20
local LOOK_AGAIN_LEASES = 30

local function tries_of(run)
  run.tries = run.tries or { failed = {}, not_before = {}, spent = {} }
  return run.tries
end

local function earliest(a, b)
  return a and b and math.min(a, b) or a or b
end

function ModelWaits.unpark(run)
  if run.waiting_for == 'model' then
    for _, name in ipairs(run.lines) do
      Lines.remove(Keys.model_line .. name, run, run.id)
      Lines.remove(Keys.model_untried .. name, run, run.id)
    end
    Db.call('SREM', Keys.model_waiting .. run.model, run.id)
  elseif run.waiting_for == 'storage' then -- It could not get ready to ask: see park_run.lua.
    StorageWaits.leave(run)
  else
    return
  end
  Deadlines.clear('wait', run.id)
  run.waiting_for, run.waiting_because, run.lines = nil, nil, nil
  Changes.save_run(run)
end

local function park(run, lines, because, wake_at)
  local tries = tries_of(run)
  run.waiting_for, run.waiting_because, run.lines = 'model', because, {}
  for i, model in ipairs(lines) do
    run.lines[i] = model.name
    -- A run that has failed goes to the back, so that one bad request is not every probe.
    Lines.add(Keys.model_line .. model.name, run, run.id, tries.error and Batch.now or run.created_at)
    local breaker = ModelBreakers.read(model.name) or {}
    if not ModelBreakers.has_failed(model.name, run) then
      -- For probes. Newest first: those that came just after the runs that failed are the most like them.
      Lines.add(Keys.model_untried .. model.name, run, run.id, -run.position)
    end
    breaker.limits = model
    ModelBreakers.save(model.name, breaker)
  end
  ModelBreakers.save(run.model, ModelBreakers.read(run.model) or {})
  Db.call('SADD', Keys.model_waiting .. run.model, run.id)
  Deadlines.set('wait', run.id, wake_at or Batch.now + LOOK_AGAIN_LEASES * Batch.lease)
  if tries.told ~= because.type then
    tries.told = because.type
    Changes.emit(run, 'model.waiting', {
      model = run.model,
      iteration = run.iterations + 1,
      error_type = because.type,
      message = because.message,
    })
  end
end

local function busy(name, breaker)
  local why = breaker and breaker.window and ' has just come back, and is given its waiting runs a few at a time.'
    or ' is at its max_concurrency or its rate_limit.'
  return { type = 'model_busy', message = 'The model ' .. name .. why }
end

-- The run's own failure if it is of the same type. Of another run's, it is told only the type.
local function down(name, breaker, own)
  local kind = breaker.error.type
  return own and own.type == kind and own
    or { type = kind, message = 'The model ' .. name .. ' is down: requests to it fail with ' .. kind .. '.' }
end

-- Gives the model to ask now. Or else gives what stands in the way: { lines, wake_at, error, busy }.
local function choose(run, models)
  local tries, found = run.tries or { not_before = {}, spent = {} }, { lines = {} }
  for _, model in ipairs(models) do
    local name = model.name
    local eligible = not tries.spent[name] and (tries.only or name) == name
    if eligible and Batch.now < (tries.not_before[name] or 0) then
      found.wake_at = earliest(found.wake_at, tries.not_before[name])
    elseif eligible then
      local breaker, again = ModelBreakers.read(name), ModelBreakers.has_failed(name, run)
      local by_limits, by_health = ModelBreakers.room(name, model, again)
      local ahead = breaker and breaker.probe_at and not again and Keys.model_untried or Keys.model_line
      local others_first = breaker and run.let_go ~= name and Db.call('EXISTS', ahead .. name) == 1
      if math.min(by_limits, by_health) > 0 and not others_first then
        return model
      end
      table.insert(found.lines, model)
      if breaker and breaker.probe_at then
        found.error = found.error or down(name, breaker, tries.error)
        found.probe_at = earliest(found.probe_at, breaker.probe_at)
      else
        found.busy = found.busy or busy(name, breaker)
        if not (breaker and breaker.window) then
          break -- A model's own limit is a reason to wait for it, and not to ask another.
        end
      end
    end
  end
  return nil, found
end

-- `policy` is { chains, retry_for, extend }: see ModelPolicy in model_waits.py. Gives 'ask', with
-- the model in `run.asking`; 'parked'; or 'give_up', with the cause in `run.tries.error`.
function ModelWaits.admit(run, policy)
  local model, found = choose(run, policy.chains[run.model] or { { name = run.model } })
  run.let_go = nil
  if model then
    ModelBreakers.enter(run, model.name, model)
    return 'ask'
  elseif found.busy then
    park(run, found.lines, found.busy, found.wake_at)
    return 'parked'
  end

  local tries = tries_of(run)
  local error = found.error or tries.error
  if not tries.give_up_at and not (tries.only and found.wake_at) then
    local next_try = earliest(found.wake_at, found.probe_at)
    tries.give_up_at = math.max(Batch.now + policy.retry_for,
      policy.extend and next_try and next_try + Batch.lease or 0)
  end
  if Batch.now >= (tries.give_up_at or math.huge) or not (found.wake_at or found.lines[1]) then
    tries.error = error
    return 'give_up'
  end
  park(run, found.lines, error, earliest(found.wake_at, tries.give_up_at))
  return 'parked'
end

-- `failure` is { error, outage, retry_after, delay, stay }: see Failure in model_waits.py.
function ModelWaits.failed(run, name, failure)
  local tries = tries_of(run)
  tries.failed[name] = (tries.failed[name] or 0) + 1
  tries.error, tries.told, tries.only = failure.error, failure.error.type, failure.stay and name or nil
  if not failure.delay then
    tries.spent[name] = true
    return
  end
  local at = Batch.now + math.max(failure.delay, 1)
  local last_chance = not failure.retry_after and tries.give_up_at and tries.give_up_at > Batch.now and tries.give_up_at
  tries.not_before[name] = earliest(at, last_chance or nil)
end

function ModelWaits.wake(run)
  ModelWaits.unpark(run)
  RunState.make_ready(run)
end

-- Make ready as many of the runs in a model's line as it could take, and at most `most`. Nothing is
-- kept for them: one that finds no room after all is parked again, in its old place.
function ModelWaits.let_go(name, most)
  local breaker, line = ModelBreakers.read(name), Keys.model_line .. name
  if not breaker then
    return
  end
  if breaker.probe_at and Db.call('EXISTS', Keys.model_untried .. name) == 1 then
    line = Keys.model_untried .. name
  end
  local by_limits, by_health, more_at = ModelBreakers.room(name, breaker.limits or {})
  local room = math.min(by_limits, by_health)
  local ids = Lines.take(line, math.min(room, most))
  for _, id in ipairs(ids) do
    local run = Records.load_run(id)
    if run and run.waiting_for == 'model' then
      run.let_go = name
      ModelWaits.wake(run)
    end
  end
  return #ids == most and room > most and Batch.now + 10 or more_at
end

-- A run whose record was lost has left these behind.
local function drop_strays(key, belongs)
  for _, id in ipairs(Db.call('SRANDMEMBER', key, PERMITS_CHECKED)) do
    local run = Records.load_run(id)
    if not (run and not run.ended_at and belongs(run)) then
      Db.call('SREM', key, id)
    end
  end
end

-- The timer of a model that has a breaker.
function ModelWaits.look(name)
  drop_strays(Keys.model_permits .. name, function(run) return run.token and run.asking == name end)
  drop_strays(Keys.model_waiting .. name, function(run) return run.waiting_for end)
  local waited_for = Db.call('EXISTS', Keys.model_line .. name, Keys.model_waiting .. name) > 0
  if waited_for or not ModelBreakers.forget(name) then
    Deadlines.set('model', name, earliest(ModelWaits.let_go(name, LET_GO_BATCH), Batch.now + ModelBreakers.LOOK))
  end
end

return ModelWaits
