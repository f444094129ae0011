-- A worker's bid for a validated call. The rules for repeats, approval, the cache and limits apply, in that order.
-- Replaying the token gives the same grant for as long as it holds, and never another.
-- In:  id, revision, token, worker, version, timeout, idempotent, max_attempts, fingerprint, limits,
--      and any of stamp, waits, the rest of records/repeat_keys.py, refusal, approval { preview, validated },
--      approval_timeout, breaker, batch, delegates, session, completion (see completions.lua),
--      cache (see cache.lua)
-- Out: { grant }, or the call's state

local Attempts = require('attempts')
local Batch = require('batch')
local Blame = require('blame')
local Breaker = require('breaker')
local CachedCalls = require('cached_calls')
local Changes = require('changes')
local Checkpoints = require('checkpoints')
local Choice = require('choice')
local Deadlines = require('deadlines')
local Dedupe = require('dedupe')
local Family = require('family')
local Limits = require('limits')
local Members = require('members')
local Records = require('records')
local Repeats = require('repeats')
local Replies = require('replies')
local Restarts = require('restarts')
local SessionCalls = require('session_calls')
local Settle = require('settle')
local Slots = require('slots')
local State = require('state')
local Waiting = require('waiting')
local Webhooks = require('webhooks')

local function grant(call, attempt)
  return Replies.json({
    grant = {
      attempt = #call.attempts,
      idempotency_key = call.idempotency_key,
      queued_ms = attempt.started_at - attempt.queued_at,
      completion_secret = call.completion and call.completion.secret,
      checkpoint = call.checkpointed and Checkpoints.read(call),
      session = attempt.session,
    },
  })
end

-- Nobody can say whether its effect was already made. It takes the damaged entry's place, in doubt.
local function settle_unchecked(call, dedupe)
  local outcome = Settle.verdict('failed', 'damaged_record', 'This call was not run. An earlier call may have '
    .. 'made the same effect, and the record of that is damaged. A person must check it.')
  outcome.in_doubt, call.dedupe = true, dedupe or call.dedupe
  Settle.call(call, outcome)
end

local function approved_another_version(call, args)
  return call.approved and (call.asked_version or call.version) ~= args.version
end

local function ask_a_person(call, run, args, approval)
  if approved_another_version(call, args) then
    approval.preview = 'The tool has changed since this call was approved, so check it again.\n\n'
      .. approval.preview
  end
  call.edited_earlier = call.edited and true or call.edited_earlier
  call.approved, call.edited, call.decided_by, call.decided_by_person = nil, nil, nil, nil
  call.asked_version, call.revision = args.version, (call.revision or 0) + 1
  Changes.set_field(call, 'preview', approval.preview)
  Changes.set_field(call, 'validated', approval.validated)
  Waiting.park(call, 'approval', Batch.now + args.approval_timeout)
  Changes.emit_call(call, 'call.awaiting_approval', { preview = approval.preview, revision = call.revision })
  Webhooks.owe(run)
end

-- The call was made for a version of its tool that had no session.
local function join_session(call, run, args)
  local refusal
  call.session, refusal = SessionCalls.ask(run, args.session, call.position)
  Limits.pass_place_on(call)
  if refusal then
    Settle.call(call, refusal)
  else
    SessionCalls.begin(call)
  end
end

local function start_attempt(call, args, in_batch)
  local attempt = {
    worker = args.worker,
    build = (State.worker(args.worker) or {}).build,
    token = args.token,
    queued_at = call.queued_at,
    started_at = Batch.now,
  }
  attempt.session = call.session and SessionCalls.start(call)
  Waiting.vacate(call, args.worker)
  call.status, call.started_at = 'running', call.started_at or Batch.now
  call.attempts = call.attempts or {}
  call.attempts[#call.attempts + 1] = attempt
  call.completion, call.delegates = call.completion or args.completion, args.delegates
  call.timeout, call.max_attempts = args.timeout, args.max_attempts
  call.queued_at, call.missed_by, call.progress = nil, nil, nil
  Deadlines.set('call', call.id, Batch.now + Batch.lease)
  Attempts.count_running(call, 1)
  Limits.take_permits(call, args.limits, attempt, in_batch)
  if call.batch then
    Members.start(call, attempt)
  end
  Changes.emit_call(call, 'call.started', {
    worker = args.worker,
    attempt = #call.attempts,
    queued_ms = Batch.now - attempt.queued_at,
  })
  return attempt
end

return function(args)
  local call, run = Records.load_call(args.id)
  local replayed = Attempts.find(call, args.token)
  if replayed and not replayed.ended_at then
    if args.waits then -- Its tool has been waiting for the replicas, and has used none of its time.
      replayed.started_at = Batch.now
      Changes.save_call(call)
      Deadlines.set('call', call.id, Batch.now + Batch.lease)
    end
    return grant(call, replayed)
  elseif replayed or not Records.is_as_read(call, args) then
    return Replies.call_state(call, true)
  elseif Family.is_doomed(run) or call.session and not SessionCalls.may_claim(call, args.worker) then
    return Replies.call_state(call, true)
  elseif call.placed_on ~= args.worker and not call.session and Choice.is_left_out(args.worker, call) then
    return Replies.call_state(call, true)
  elseif args.session and not call.session then
    join_session(call, run, args)
    return Replies.call_state(call)
  end

  -- It was to be tried again as idempotent, but this worker's version of the tool is not.
  local previous = Records.last_attempt(call)
  if previous and not previous.harmless and not args.idempotent then
    call.idempotent, call.fingerprint, call.alike = nil, args.fingerprint, args.alike
    Attempts.settle(call, Settle.verdict(previous.outcome, previous.error_type or previous.outcome,
      'The call ended as ' .. previous.outcome .. ', and the tool is no longer safe to run again.'), previous)
    return Replies.call_state(call)
  end

  if call.batch and call.batch ~= args.batch then -- It has been gathered elsewhere since this worker took it.
    Slots.free(call)
  end
  local in_batch = call.batch and Members.running_heir(call)

  if not (args.idempotent or Restarts.allow_effect()) then
    Waiting.park_for_storage(call, 'database')
    Limits.pass_place_on(call)
    return Replies.call_state(call)
  end

  local verdict, cache_key = Repeats.judge(call, run, args), args.cache and CachedCalls.key_for(call, args)
  if verdict.twin then
    Dedupe.wait_for_twin(call, verdict.twin)
  elseif verdict.outcome then
    Settle.call(call, verdict.outcome)
  elseif verdict.damaged then
    settle_unchecked(call, verdict.dedupe)
  elseif args.refusal then
    Settle.call(call, args.refusal)
    Blame.refusal(call, args.worker)
  elseif args.approval then
    ask_a_person(call, run, args, args.approval)
  elseif args.approval_timeout and approved_another_version(call, args) then
    -- This version's hook would let the call by, but a person had a say in it, and keeps it.
    ask_a_person(call, run, args, { preview = Records.get_field(call, 'preview') or call.tool })
  elseif cache_key and CachedCalls.answer(call, cache_key) then
    Limits.pass_place_on(call)
    return Replies.call_state(call)
  elseif args.breaker and not Limits.is_paused(call.tool) and Breaker.refuses(call) then
    Settle.call(call, Settle.verdict('failed', 'breaker_open', 'This tool has been failing and is switched off '
      .. 'for a while, so the call was not run. Try later, or do without it.'))
  elseif not Limits.admit(call, args.limits, in_batch) then
    return Replies.call_state(call)
  else
    call.idempotent, call.alike = args.idempotent or nil, args.alike
    Repeats.admit(call, run, verdict)
    if args.breaker then
      Breaker.admit(call, args.breaker)
    end
    if cache_key or call.cache then
      CachedCalls.start(call, cache_key, args.cache)
    end
    return grant(call, start_attempt(call, args, in_batch))
  end
  Limits.pass_place_on(call)
  return Replies.call_state(call)
end
