-- What happens when a deadline passes. Each function is named for a kind of deadline, takes the id
-- after the colon, and may say how much work it did, in calls. core/commands/sweep.lua calls them.

local Agents = require('agents')
local Attempts = require('attempts')
local Batch = require('batch')
local Cache = require('cache')
local CachedCalls = require('cached_calls')
local Catalog = require('catalog')
local Changes = require('changes')
local Damage = require('damage')
local Deadlines = require('deadlines')
local Deadlocks = require('deadlocks')
local Dedupe = require('dedupe')
local Detaching = require('detaching')
local Ejection = require('ejection')
local Ending = require('ending')
local Gaps = require('gaps')
local Inbox = require('inbox')
local Isolation = require('isolation')
local Limits = require('limits')
local ModelWaits = require('model_waits')
local Purge = require('purge')
local Recall = require('recall')
local Records = require('records')
local Repair = require('repair')
local RunState = require('run_state')
local SessionTimers = require('session_timers')
local Settle = require('settle')
local SharedLimits = require('shared_limits')
local Slots = require('slots')
local Waiting = require('waiting')

local Timers = {}

local MAX_TAKEOVERS = 3
local HEAVY = 50

local function lapse(call)
  local attempt = Records.last_attempt(call)
  if not attempt.returned and Batch.now >= Gaps.end_of(attempt.started_at, call.timeout) + Batch.lease then
    Attempts.finish(call, Settle.verdict('timed_out', 'timeout', 'The tool did not finish in time.'))
  else
    attempt.among_others = Isolation.blame(call) or nil
    Attempts.finish(call, Settle.verdict('lost', 'worker_lost', 'The worker vanished while running this call.'))
  end
end

local function wait_for_worker(call)
  local has_time = Batch.now < call.queued_at + call.queue_timeout
  if has_time and call.placed_on then
    return Recall.overdue(call)
  elseif has_time then
    Waiting.enqueue(call, call.queued_at)
  elseif Limits.is_paused(call.tool) then
    Limits.hold(call)
  else
    Settle.call(call, Settle.verdict('expired', 'queue_timeout',
      'No worker started this call in time, so it was not run.'))
  end
end

local function wait_for_job(call)
  local attempt, wait = Records.last_attempt(call), call.completion.wait
  local ends_at = Gaps.end_of(attempt.ended_at, wait)
  if ends_at > math.max(Batch.now, attempt.ended_at + wait) then -- A gap took some of its time.
    Deadlines.set('call', call.id, ends_at)
  else
    local why = call.completion.refused and 'The job reported, but its report was refused. The trace says why.'
    Settle.cut_off(call, Settle.verdict('timed_out', 'completion_timeout', why or 'The job did not report in time.'),
      attempt)
  end
end

local function wait_for_storage(call)
  if Batch.now >= call.queued_at + call.queue_timeout and not Limits.is_paused(call.tool) then
    Settle.call(call, Settle.verdict('expired', 'queue_timeout',
      'This call needed the ' .. call.storage_kind .. ', which was down for too long, so it was not run.'))
  else
    wait_for_worker(call)
  end
end

-- A record is purged only after its last deadline is gone, so one that is missing was lost.
local function expected(record, id)
  if not record then
    Records.report(id, 'It was under way, but its record is missing.')
  end
  return record
end

local function look_at_child(call)
  local child = expected(Records.load_run(call.child_run_id), call.child_run_id)
  if not child or child.ended_at then
    Agents.give_up(call, child)
  elseif call.cancelling then
    local open = child.open
    Ending.end_run(child, { status = 'cancelled' })
    return open
  else
    Agents.wait(call)
  end
end

function Timers.call(id)
  local call = expected(Records.load_call(id), id)
  if not call or call.ended_at then
    return
  elseif call.status == 'running' then
    lapse(call)
  elseif call.waiting_for == 'backoff' then
    Limits.dispatch(call)
  elseif call.waiting_for == 'approval' then
    Settle.call(call, Settle.verdict('denied', 'approval_timeout',
      'Nobody approved this call in time, so it was not run.'))
  elseif call.waiting_for == 'input' then
    Settle.call(call, Settle.verdict('denied', 'answer_timeout', 'Nobody answered the question in time.'))
  elseif call.waiting_for == 'completion' then
    wait_for_job(call)
  elseif call.waiting_for == 'agent' then
    return look_at_child(call)
  elseif call.waiting_for == 'storage' then
    wait_for_storage(call)
  elseif call.waiting_for == 'thread' then
    Settle.call(call, Settle.verdict('timed_out', 'timeout',
      'The tool did not finish in time, and could not be stopped.'))
  elseif Records.is_ready(call) then
    return wait_for_worker(call)
  end
end

function Timers.detach(id)
  local call, run = Records.load_call(id)
  if call and call.will_detach then
    Detaching.detach(call, run)
    Inbox.wake(run)
  end
end

function Timers.linger(id)
  local call = expected(Records.load_call(id), id)
  if call and call.lingering then
    Attempts.stop_lingering(call)
  end
end

function Timers.run(id)
  local run = expected(Records.load_run(id), id)
  if not run then
    return
  end
  RunState.drop_lease(run)
  run.takeovers = (run.takeovers or 0) + 1
  if run.takeovers < MAX_TAKEOVERS then
    return RunState.make_ready(run)
  end
  local message = 'Three orchestrators in a row vanished during the same step of this run: see their logs.'
  Ending.end_run(run, { status = 'failed', error = { type = 'orchestrator_lost', message = message } })
end

function Timers.timeout(id)
  local run = expected(Records.load_run(id), id)
  if run then
    local open = run.open + (run.detached or 0)
    Ending.end_run(run, { status = 'incomplete', stop_reason = 'run_timeout' })
    return open
  end
end

function Timers.unstarted(id)
  local run = Records.load_run(id)
  return run and Ending.cancel_unstarted(run).read
end

function Timers.wait(id)
  local run = Records.load_run(id)
  if run then
    ModelWaits.wake(run)
  end
end

function Timers.model(name)
  ModelWaits.look(name)
  return HEAVY
end

function Timers.purge(id)
  Changes.flush() -- It reads the hash itself.
  return Purge.run(id)
end

function Timers.held(limit_key)
  if Damage.count() > 0 then
    Repair.limits(limit_key)
  end
  return Limits.take_back_places(limit_key) + Limits.release_held(limit_key)
end

function Timers.pause(name)
  return Limits.release_held(SharedLimits.key(name))
end

function Timers.stuck(place)
  return Deadlocks.check(place)
end

function Timers.waiters(key)
  Dedupe.check_waiters(key)
  return HEAVY
end

function Timers.cache_owner(key)
  return CachedCalls.look(key)
end

function Timers.cached(key)
  Cache.drop(key)
end

function Timers.empty_cache()
  if not Cache.shrink_to(0) then
    Deadlines.set('empty_cache', '', Batch.now)
  end
  return 4 * HEAVY
end

function Timers.worker(name)
  return Recall.drop_worker(name, true)
end

Timers.session = SessionTimers.session
Timers.newcomers = SessionTimers.newcomers
Timers.newcomer = SessionTimers.newcomer

function Timers.watch(tool)
  Ejection.review(tool)
  return HEAVY
end

function Timers.slots()
  Slots.recount_pools()
  Batch.pools_changed = true -- This mends a damaged record of a build.
  return HEAVY
end

function Timers.catalog()
  Catalog.drop_unused()
  return HEAVY
end

function Timers.repair(id)
  Repair.record(id)
end

function Timers.scrub(place)
  Changes.flush() -- A run that this batch has made must not look as if it were gone.
  Repair.scrub(place)
  return HEAVY
end

return Timers
