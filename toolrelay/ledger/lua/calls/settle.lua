-- The one way in which a call ends.
-- An outcome is { status, content, result, error, traceback, in_doubt, whole, files, folders }. The last
-- names the folders of the store that hold its files and its large values. A `result` may be a sign
-- that refers to `content` (see history/rows.py), so leave the content of a success as it is.

local Backlog = require('backlog')
local Batch = require('batch')
local Breaker = require('breaker')
local Changes = require('changes')
local Checkpoints = require('checkpoints')
local Deadlines = require('deadlines')
local Detaching = require('detaching')
local Doubts = require('doubts')
local Failures = require('failures')
local Family = require('family')
local Folders = require('folders')
local Inbox = require('inbox')
local Index = require('index')
local Journal = require('journal')
local Keys = require('keys')
local Limits = require('limits')
local Messages = require('messages')
local Records = require('records')
local References = require('references')
local Remembering = require('remembering')
local SessionCalls = require('session_calls')
local Stats = require('stats')
local Transcript = require('transcript')
local Waiting = require('waiting')
local Webhooks = require('webhooks')

local Settle = {}

local OPEN = { 'open' }

-- An outcome that the ledger decides on, rather than a worker.
function Settle.verdict(status, error_type, message)
  return { status = status, content = message, error = { type = error_type, message = message } }
end

function Settle.with_reason(sentence, reason)
  return reason and sentence .. ' The reason given: ' .. reason or sentence
end

-- For a call whose work was stopped after it may have begun.
function Settle.cut_off(call, outcome, attempt)
  if not attempt.harmless and not call.idempotent then
    outcome.in_doubt = true
    outcome.content = outcome.content .. ' It had started, so it may or may not have taken effect.'
      .. ' Do not try it again: say that the outcome is unknown and that a person must check it.'
  end
  Settle.call(call, outcome, attempt)
end

-- An outcome that says that nothing was done knows only of the last attempt.
local function mention_earlier_attempts(call, outcome)
  for _, attempt in ipairs(call.attempts) do
    if Records.FAILURES[attempt.outcome] and not attempt.harmless then
      outcome.content = References.with_note('An earlier attempt at this call started, and may have had an effect. '
        .. 'What follows is only about trying it again.\n\n', outcome.content)
      return
    end
  end
end

local function record_outcome(call, run, outcome)
  call.status, call.ended_at = outcome.status, Batch.now
  call.error, call.in_doubt = outcome.error, outcome.in_doubt
  local _, key = Records.split_id(call.id)
  Transcript.write(run, 'content:' .. key, outcome.content)
  if call.status ~= 'succeeded' and not call.background then
    Transcript.write(run, 'error:' .. key, '')
  end
  if outcome.whole and run.model and not call.retry_of then
    call.has_whole = true
    Transcript.write(run, 'whole:' .. key, call.duplicate_of or call.id)
    if outcome.whole ~= '' then
      Transcript.write(run, 'text:' .. key, outcome.whole)
    end
    Transcript.offer_own_tools(run)
  end
  if outcome.files then
    Transcript.write(run, 'files:' .. key, cjson.encode(outcome.files))
    Folders.give_files(run, outcome.files)
  end
  if outcome.folders then
    Folders.use(run, outcome.folders)
  end
  Changes.set_field(call, 'result', outcome.result)
  Changes.set_field(call, 'traceback', outcome.traceback)
  Index.remove(Keys.call_index, call, OPEN)
  Index.add(Keys.call_index, call, Index.ended_call_facets(call))
  Stats.count_call(call)
  if Records.FAILURES[call.status] or call.retried_after then
    Failures.note(call, run, outcome)
  end
  Backlog.count(run, -1)
  local usage = Journal.usage_of(run, run.model, Index.series_of(call))
  usage.calls = (usage.calls or 0) + 1
end

local function close_in_run(call, run)
  run.live = run.live - 1
  Family.detach_if_done(run)
  if call.background or call.detached and run.ended_at then
    return
  elseif call.detached then
    Detaching.deliver(call, run)
  else
    Detaching.clear_timer(call)
    run.open = run.open - 1
    run.direct = run.direct and call.return_direct and call.status == 'succeeded' or nil
  end
  if run.fail_fast and Records.FAILURES[call.status] and not run.failure then
    run.failure = 'Call ' .. call.id .. ' to ' .. call.tool .. ' ended as ' .. call.status .. '.'
  end
  Inbox.wake(run)
end

-- A retry that succeeds shows that the effect has happened, whatever the calls before it did.
local function resolve_retried(call)
  while call and call.retry_of do
    call = Records.load_call(call.retry_of)
    local doubted = call and call.in_doubt and Records.load_call(call.duplicate_of or call.id)
    if doubted and doubted.in_doubt then
      Doubts.resolve(doubted, { happened = true, by = 'toolrelay', note = 'A retry succeeded.' })
    end
  end
end

-- `attempt` is the one that produced the outcome, if one did.
function Settle.call(call, outcome, attempt)
  local run = Records.run_of(call)
  if call.placed_on and not call.taken_up then
    Messages.withdraw(call)
  end
  Waiting.vacate(call)
  if call.attempts and not call.lingering then -- A call that ends elsewhere has kept them.
    Limits.free_permits(call, Records.last_attempt(call))
  end
  if call.checkpointed then
    Checkpoints.delete(call)
  end
  if call.completion then
    call.completion.secret = nil
  end
  Deadlines.clear('call', call.id)
  if outcome.status ~= 'succeeded' and call.idempotent and call.attempts and (not attempt or attempt.harmless) then
    mention_earlier_attempts(call, outcome)
  end
  record_outcome(call, run, outcome)
  Limits.pass_place_on(call)

  Changes.emit_call(call, 'call.finished', {
    status = call.status,
    in_doubt = call.in_doubt,
    error_type = call.error and call.error.type,
    duration_ms = attempt and attempt.ended_at - attempt.started_at,
    duplicate_of = call.duplicate_of,
    cached = call.cached,
  })
  if call.background or (call.in_doubt and not call.duplicate_of) then
    Webhooks.owe(run)
  end

  Remembering.call(call, run, outcome, attempt)
  if call.breaker then
    Breaker.record(call)
  end
  if call.status == 'succeeded' then
    resolve_retried(call)
  end
  if call.session then
    SessionCalls.leave(call)
  end
  close_in_run(call, run)
end

return Settle
