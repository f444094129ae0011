-- The end of an attempt: another try, or the end of the call.

local Agents = require('agents')
local Batch = require('batch')
local Blame = require('blame')
local Changes = require('changes')
local Completions = require('completions')
local Deadlines = require('deadlines')
local Failures = require('failures')
local Index = require('index')
local Journal = require('journal')
local Keys = require('keys')
local Limits = require('limits')
local Members = require('members')
local Records = require('records')
local SessionCalls = require('session_calls')
local Settle = require('settle')
local SharedLimits = require('shared_limits')
local Slots = require('slots')
local Stats = require('stats')
local Waiting = require('waiting')
local Webhooks = require('webhooks')

local Attempts = {}

local CUT_OFF = { timed_out = true, lost = true, cancelled = true }
local FIRST_BACKOFF = 500
local MAX_BACKOFF = 60000
local SHORTEST_PAUSE = 1000 -- Of a shared limit, where the tool names no time.
local MAX_EXCUSED_LOSSES = 20 -- Attempts that were lost after they had saved a new checkpoint.
local MAX_EXCUSED_OUTAGES = 10 -- Attempts whose files stopped coming from the store.

function Attempts.find(call, token)
  for number = 1, call and call.attempts and #call.attempts or 0 do
    if call.attempts[number].token == token then
      return call.attempts[number], number
    end
  end
end

function Attempts.count_running(call, change)
  local run = Records.run_of(call)
  Changes.increment(Keys.running, call.queue, change)
  Changes.tally(Keys.running_for .. call.queue, run.tenant .. '|' .. (run.customer or ''), change)
  if call.max_batch then
    Members.count_demand(call, change)
  end
end

-- Before a running call frees its slot. True if others of its batch go on, and now have its permits.
function Attempts.leave_batch(call, attempt, has_failed)
  local size, heir = Members.measure(call), Members.running_heir(call)
  if size then
    Stats.count_batch(call, size)
  end
  if heir then
    local next_attempt = Records.last_attempt(heir)
    next_attempt.batch_served = next_attempt.batch_served or attempt.batch_served or not has_failed or nil
    Limits.hand_permits_on(call, attempt, heir)
    Changes.save_call(heir)
  end
  return heir ~= nil
end

local function backoff(call, outcome)
  if outcome.retry_after or outcome.status == 'lost' then
    return outcome.retry_after or 0 -- A lost call has already waited out a lease.
  end
  -- From a token, since the clock is read once for many scripts. Calls that ran together come back together.
  local last = Records.last_attempt(call)
  local jitter = 0.5 + tonumber(string.sub(redis.sha1hex(last.batch or last.token), 1, 4), 16) / 2 ^ 17
  local failures = 0
  for _, attempt in ipairs(call.attempts) do
    failures = failures + (attempt.drained and 0 or 1)
  end
  return math.floor(math.min(FIRST_BACKOFF * 2 ^ (failures - 1), MAX_BACKOFF) * jitter)
end

function Attempts.settle(call, outcome, attempt)
  local settle = CUT_OFF[outcome.status] and Settle.cut_off or Settle.call
  settle(call, outcome, attempt)
end

local function ask(call, question)
  call.choices, call.revision = question.choices, (call.revision or 0) + 1
  Changes.set_field(call, 'preview', question.text)
  Waiting.park(call, 'input', Batch.now + question.timeout)
  Changes.emit_call(call, 'call.awaiting_input', { preview = question.text, choices = question.choices })
  Webhooks.owe(Records.run_of(call))
end

-- The tool has handed its work to a job, a sub-agent or a person.
local function hand_on(call, outcome, attempt)
  if call.cancelling then
    attempt.harmless = not outcome.deferred or nil
    Settle.cut_off(call, Settle.verdict('cancelled', 'cancelled', 'The call was cancelled.'), attempt)
  elseif outcome.question then
    ask(call, outcome.question)
  elseif outcome.child then
    Agents.start(call, outcome.child)
  else
    Completions.wait(call)
  end
end

local function note_end(call, attempt, outcome, lingering)
  attempt.ended_at, attempt.outcome, attempt.drained = Batch.now, outcome.status, outcome.drained
  attempt.error_type = outcome.error and outcome.error.type
  attempt.harmless = outcome.harmless or (call.delegates and not outcome.child) or nil
  local run = Records.run_of(call)
  Attempts.count_running(call, -1)
  Slots.free(call, lingering)
  local usage = Journal.usage_of(run, run.model, Index.series_of(call))
  local elapsed = attempt.ended_at - attempt.started_at
  if attempt.batch_size then
    elapsed = Members.share_of(attempt, elapsed)
    Members.halve_if_cut_off(call, attempt)
  end
  usage.tool_ms = (usage.tool_ms or 0) + elapsed
  if attempt.session then
    SessionCalls.note_attempt(call, attempt, outcome.session)
  end
  if lingering then
    call.lingering, run.pending = true, run.pending + 1
    Deadlines.set('linger', call.id, Batch.now + Batch.lease)
  end
end

local function count_against_limit(call)
  local count, outages, losses = 0, 0, 0
  for _, attempt in ipairs(call.attempts) do
    if not (attempt.among_others or attempt.drained) then
      count = count + 1
      outages = outages + (attempt.error_type == 'store_unavailable' and 1 or 0)
      losses = losses + (attempt.advanced and attempt.outcome == 'lost' and 1 or 0)
    end
  end
  return count - math.min(outages, MAX_EXCUSED_OUTAGES) - math.min(losses, MAX_EXCUSED_LOSSES)
end

function Attempts.finish(call, outcome, lingering)
  local attempt, early = Records.last_attempt(call), Completions.take_early(call)
  local batch_goes_on = call.batch
    and Attempts.leave_batch(call, attempt, Records.FAILURES[outcome.status] or outcome.status == 'cancelled')
  note_end(call, attempt, outcome, lingering)
  if outcome.pause_limit and call.limit then
    SharedLimits.pause(call.limit, outcome.retry_after or math.max(backoff(call, outcome), SHORTEST_PAUSE))
  end

  local retrying = Records.FAILURES[outcome.status] and (attempt.harmless or call.idempotent)
    and not outcome.final and count_against_limit(call) < call.max_attempts and not early
  -- A deferred tool that was cut off may have started its job, which would then report.
  outcome.deferred = outcome.deferred or (call.completion and not retrying and not attempt.harmless
    and CUT_OFF[outcome.status] and not call.cancelling)
  if not (lingering or outcome.deferred or outcome.child) then
    Limits.free_permits(call, attempt)
  end
  Stats.count_attempt(call, attempt, retrying and not call.cancelling)
  if not batch_goes_on then
    Blame.attempt(call, attempt, outcome.pause_limit)
  end
  if early then
    return Completions.settle(call, early)
  elseif outcome.deferred or outcome.child or outcome.question then
    return hand_on(call, outcome, attempt)
  elseif not retrying then
    return Attempts.settle(call, outcome, attempt)
  elseif call.cancelling then
    return Settle.call(call, Settle.verdict('cancelled', 'cancelled', 'The call was cancelled.'), attempt)
  end

  local delay = backoff(call, outcome)
  Failures.note_retry(call, outcome, attempt)
  Changes.set_field(call, 'traceback', outcome.traceback)
  Changes.emit_call(call, 'call.retrying', {
    attempt = #call.attempts,
    status = outcome.status,
    error_type = attempt.error_type,
    delay = delay / 1000,
  })
  if lingering then
    Waiting.park(call, 'thread', Batch.now + math.max(call.timeout, 2 * Batch.lease))
  elseif delay > 0 then
    Waiting.park(call, 'backoff', Batch.now + delay)
  else
    Limits.dispatch(call)
  end
end

-- The thread of the last attempt has exited, or its worker has.
function Attempts.stop_lingering(call)
  local run = Records.run_of(call)
  call.lingering, run.pending = nil, run.pending - 1
  Deadlines.clear('linger', call.id)
  if call.waiting_for ~= 'completion' then
    Limits.free_permits(call, Records.last_attempt(call))
  end
  Changes.save_call(call)
  if call.waiting_for == 'thread' then
    Limits.dispatch(call)
  end
end

-- The attempt is over and its call may have moved on, so this replaces nothing.
function Attempts.keep_late_result(call, number, outcome)
  if not (CUT_OFF[outcome.status] or outcome.deferred or outcome.child or outcome.question) then
    Changes.emit_call(call, 'call.late_result', {
      attempt = number,
      status = outcome.status,
      content = outcome.content,
    })
  end
end

return Attempts
