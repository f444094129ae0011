-- A worker that is set aside for a tool gets one of its calls at a time, after a pause that grows.
-- `queue.probes` is the set of the tools for which a probe is due.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Slots = require('slots')
local State = require('state')
local Watch = require('watch')

local Probes = {}

-- A failed probe costs an idempotent call an attempt, and any other its result.
local FIRST_PAUSE, FIRST_IDEMPOTENT_PAUSE, MAX_PAUSE = 5000, 2000, 30000
local MAX_DEFERRAL = 45000

function Probes.pause(out, pauses)
  local first = out.idempotent and FIRST_IDEMPOTENT_PAUSE or FIRST_PAUSE
  out.probe, out.failed_at, out.probe_at = nil, Batch.now, Batch.now + math.min(first * 2 ^ pauses, MAX_PAUSE)
end

-- While a worker fails the probes of an idempotent tool, those of its other tools are put off.
local function is_due(out, worker)
  local is_deferred = not out.idempotent and worker.probe_failed_at
    and Batch.now < math.min(worker.probe_failed_at + MAX_PAUSE, out.failed_at + MAX_DEFERRAL)
  local pool = State.pool(worker.pool)
  return not (out.probe or is_deferred) and Batch.now >= out.probe_at and pool and pool.standing ~= 'withdrawn'
end

-- Say whether the tool's next call should be a probe, and give that too.
function Probes.announce(watch)
  local queue, any_due = State.queue(watch.queue), nil
  for name, out in pairs(watch.out) do
    local probe = out.probe and Records.load_call(out.probe)
    out.probe = probe and probe.placed_on == name and out.probe or nil -- It may have ended without an attempt.
    any_due = any_due or State.worker(name) and is_due(out, State.worker(name)) or nil
  end
  local probes = queue.probes or {}
  probes[watch.tool] = any_due
  queue.probes = next(probes) and probes or nil
  State.save('queues', queue)
  return any_due
end

local function has_room(worker, call)
  local sessions = call.session and tonumber(Db.call('HGET', Keys.session_counts .. call.session.name, worker.name))
  return Slots.takes_calls(worker) and Slots.room(worker) > 0 and (not sessions or sessions < call.session.per_worker)
end

-- The worker that should get this call as its probe, if one should. A call that has failed is never a probe,
-- nor is an operator's retry. A call with a session may be one only if that has no worker yet.
function Probes.worker_for(queue, call)
  local watch = queue.probes[call.tool] and not (call.attempts or call.retry_of or call.group) and Watch.read(call.tool)
  for name, out in pairs(watch and watch.out or {}) do
    local worker = State.worker(name)
    if worker and is_due(out, worker) and has_room(worker, call)
        and Db.call('SISMEMBER', Keys.pool_tools .. worker.pool, call.tool .. '@' .. call.version) == 1 then
      out.probe = call.id
      Watch.save(watch)
      return worker
    end
  end
end

return Probes
