-- Is this call a repeat of one that happened, or may have? Every such decision is made here.
-- docs/reference/guarantees.md shows the rules as a table. remembering.lua writes what they read.

local Answers = require('repeat_answers')
local Batch = require('batch')
local Db = require('db')
local Dedupe = require('dedupe')
local Family = require('family')
local FirstCall = require('first_call')
local Keys = require('keys')
local Records = require('records')
local Unfinished = require('unfinished')

local Repeats = {}

local PAUSE_WITHOUT_USER = 5 * 60000
local DOUBT_ELSEWHERE = 10 * 60000
local MAX_DOUBTS_ELSEWHERE = 20

-- What `Repeats.judge` gives: one of `outcome`, `twin` (a dedupe key to wait for) and `damaged`, or
-- else what `Repeats.admit` needs.
local NEW = {}

local function without_retry_number(id)
  return (string.gsub(id, '(%..+)~%d+$', '%1'))
end

-- An operator who retries one call overrules every rule.
local function is_forced(call)
  return call.retry_of and not call.in_bulk
end

-- A bulk retry overrules only the entry of the call that it retries.
local function applies_to(call, entry)
  return entry ~= nil and entry.outcome ~= nil and not is_forced(call)
    and not (call.retry_of and without_retry_number(entry.source) == without_retry_number(call.id))
end

-- A failure inside a sub-agent reaches the user's model only with that sub-agent's answer.
local function told_at(told)
  local via = told.via and Records.load_call(told.via)
  return via and math.max(told.at, via.ended_at or math.huge) or told.at
end

local function has_user_written_since(told, run)
  if not run.said then
    return Batch.now >= told.at + PAUSE_WITHOUT_USER
  end
  local at = told_at(told)
  if told.background and at >= Family.top(run).created_at then
    return false -- Only a later run is given that failure.
  end
  return (run.heard_at or 0) > at and (run.spoke or run.said ~= told.said)
end

-- A failure reaches the model with the next request if its call was in the background, or its run ended
-- first. That request's user has not heard of it.
local function note_late_telling(key, entry, run)
  local top = run.parent_call_id and Family.top(run) or run
  local _, call_key = Records.split_id(entry.told and entry.told.via or entry.source)
  if entry.told and top.learns_of and top.learns_of[call_key] and told_at(entry.told) < top.created_at then
    entry.told = { at = top.created_at, said = top.said }
    Dedupe.update(key, entry)
  end
end

-- Make the call a repeat of the entry under `key`. `unseen` keeps the earlier outcome from it.
local function repeat_of(call, run, key, entry, unseen, arguments)
  local outcome = entry.outcome
  unseen = unseen or entry.customer ~= Records.digest(run.customer)
  if outcome.status == 'succeeded' and not unseen then
    local answer = FirstCall.answer_or_request(call, entry, entry.arguments ~= nil and entry.arguments ~= arguments)
    return answer and { outcome = answer } or { twin = key }
  end
  call.duplicate_of = entry.source
  if outcome.status == 'succeeded' then
    return { outcome = Answers.done_unseen(call, entry.at) }
  end
  call.idempotency_key, call.remembered_under = entry.idempotency_key, key
  if not outcome.in_doubt then
    return { outcome = Answers.may_have_happened(call, entry, run, entry.told ~= nil) }
  elseif unseen then
    return { outcome = Answers.doubt_elsewhere(call, entry) }
  end
  Db.call('SADD', Keys.repeats .. entry.source, call.id)
  Db.call('PEXPIRE', Keys.repeats .. entry.source, run.retention)
  return { outcome = Answers.same_doubt(call, entry, FirstCall.content(entry.source)) }
end

-- Without a conversation, two people may be behind one key.
local function is_of_another_request(run, entry)
  return run.scope ~= nil and Records.split_id(entry.source) ~= run.id
end

-- The tool has `dedupe`.
local function by_dedupe_key(call, run, dedupe, found)
  local entry, damaged, key = Dedupe.find(dedupe.key, dedupe.shared)
  found.dedupe_entry = key == dedupe.key and entry or nil
  local other = dedupe.any_context and not (damaged or Dedupe.is_taken(entry))
    and Db.call('GET', Keys.any_context .. dedupe.any_context)
  if other and other ~= key then
    key, entry, damaged = other, Dedupe.read(other)
  end
  found.damaged = damaged
  if entry and entry.owner then
    return { twin = key }
  elseif applies_to(call, entry) then
    local unseen = key == other or not dedupe.ttl and is_of_another_request(run, entry)
    return repeat_of(call, run, key, entry, unseen, dedupe.arguments)
  end
end

-- The same call in this conversation is in doubt, has failed, or was found to have happened.
local function by_fingerprint(call, run, args, found)
  local entry, damaged, key = Dedupe.find(call.fingerprint, args.shared_fingerprint)
  if not (entry or damaged) and Db.call('EXISTS', Unfinished.mark_of(call, run)) == 1 then
    entry, damaged, key = Dedupe.find(Unfinished.text_key(call, run))
  end
  found.damaged = found.damaged or damaged
  if not applies_to(call, entry) then
    return
  end
  note_late_telling(key, entry, run)
  local doubt, told = Dedupe.doubt_in(entry), entry.told
  local happened = entry.outcome.status == 'succeeded'
  if doubt and not (run.scope and Batch.now >= doubt.at + Unfinished.SCOPE_LIFE) then
    entry = happened and entry or doubt
  elseif entry == doubt or args.idempotent then
    return
  elseif entry.turn == Unfinished.turn_of(call) or told and has_user_written_since(told, run) then
    found.spent_key = happened and entry.idempotency_key or nil
    return
  elseif not (told or call.retry_of) then -- The model never hears what a retry is told.
    entry.told = { at = Batch.now, said = run.said }
    Dedupe.update(key, entry)
  end
  local of_another_context = happened and entry.context and entry.context ~= call.context_digest
  return repeat_of(call, run, key, entry, of_another_context or is_of_another_request(run, entry))
end

-- The doubt's request named no conversation, and this run goes on in the one that it was given.
local function goes_on_from(run, doubt)
  return not run.scope and doubt.conversation == Records.digest(run.conversation_id)
end

-- The same call is in doubt in another conversation of this customer and context.
local function by_doubt_elsewhere(call, run, args)
  local until_resolved = args.dedupe or args.approval_timeout or run.unplaced -- It may be this run's own.
  for _, key in ipairs(Db.call('ZRANGE', Keys.alike .. args.alike, 0, MAX_DOUBTS_ELSEWHERE - 1, 'REV')) do
    local doubt = Dedupe.doubt_in((Dedupe.read(key)))
    if not doubt then
      Db.call('ZREM', Keys.alike .. args.alike, key)
    elseif applies_to(call, doubt)
      and (until_resolved or Batch.now < doubt.at + DOUBT_ELSEWHERE or goes_on_from(run, doubt)) then
      return repeat_of(call, run, key, doubt, true)
    end
  end
end

-- Equal calls of one turn were asked for together, so neither repeats the other.
local function refuse_if_under_way(id, turn)
  local first = id and Records.load_call(id)
  return first and not first.ended_at and Unfinished.turn_of(first) ~= turn and Answers.under_way(first) or nil
end

local function by_unfinished_calls(call, found)
  local record, turn = Unfinished.read(call), Unfinished.turn_of(call)
  found.unfinished = record
  if not record or call.attempts or is_forced(call) then
    return
  end
  local refusal = refuse_if_under_way(record.under_way, turn)
  local retried = call.in_bulk and Records.load_call(without_retry_number(call.id))
  if refusal then
    call.duplicate_of = record.under_way
    return { outcome = refusal }
  elseif retried and Unfinished.is_superseded(record, turn, retried.position) then
    return { outcome = Answers.superseded(call) }
  end
end

-- A fork holds the calls that had an effect in the runs that it comes from: see forks.py.
local function by_fork(call, fork)
  local hash, text = Keys.run .. fork.id, redis.sha1hex(call.tool .. ' ' .. Records.get_field(call, 'arguments'))
  local ids = Db.call('HMGET', hash, 'same:' .. call.fingerprint, 'same:' .. text)
  local id = ids[1] or ids[2]
  if id then
    local outcome = Db.decode(Db.call('HGET', hash, 'inherited:' .. id))
    call.duplicate_of = id
    if not outcome then
      return { outcome = Answers.under_way_before_fork(call, id) }
    end
    return { outcome = outcome.status and Answers.result_before_fork(call, outcome) or Answers.done_unseen(call) }
  end
end

-- The run's true conversation could not be looked up, and its dedupe entry may be there.
local function by_unchecked_history(call, run, dedupe)
  if run.unplaced == 'unchecked' and not (dedupe.ttl or is_forced(call)) then
    return { outcome = Answers.history_unavailable() }
  end
end

-- For a call that a worker has validated. `args` are those of claim_call.lua.
function Repeats.judge(call, run, args)
  call.fingerprint, call.context_digest = args.fingerprint, args.context_digest
  local top = run.parent_call_id and Family.top(run) or run
  local fork = top.forked_from and not (args.idempotent or is_forced(call)) and top
  local dedupe = not call.dedupe and args.dedupe -- An earlier attempt may already hold the key.
  if not (dedupe or fork or call.background or call.followed) and Db.call('EXISTS', Keys.dedupe .. call.fingerprint,
    Keys.dedupe .. (args.shared_fingerprint or ''), Keys.alike .. (args.alike or ''), Unfinished.key_of(call),
    Unfinished.mark_of(call, run)) == 0 then
    return NEW
  end
  local found = { dedupe = dedupe or nil }
  local verdict = dedupe and by_dedupe_key(call, run, dedupe, found)
    or by_fingerprint(call, run, args, found)
    or args.alike and by_doubt_elsewhere(call, run, args)
    or dedupe and by_unchecked_history(call, run, dedupe)
    or by_unfinished_calls(call, found)
    or fork and by_fork(call, fork)
  found.damaged = found.damaged and not is_forced(call)
  return verdict or found
end

-- The call is about to start. `found` is what `Repeats.judge` gave.
function Repeats.admit(call, run, found)
  if found ~= NEW and not call.attempts then
    Unfinished.start(call, run, found.unfinished, found.spent_key)
  end
  if found.dedupe then
    found.dedupe.shared = nil
    Dedupe.take_key(call, found.dedupe, found.dedupe_entry)
  end
end

-- The model is told that a background call was accepted before any worker sees it. So this compares
-- an orchestrator's digests of the arguments. It gives a refusal, or else the key to pass to `Repeats.accept`.
function Repeats.judge_background(run, asked, context)
  local whose = cjson.encode({ run.tenant, run.customer or context, run.scope or run.conversation_id, asked.tool })
  local key = Keys.under_way .. redis.sha1hex(whose .. asked.digest)
  local first = Db.call('GET', key)
  local refusal = refuse_if_under_way(first, run.id .. ' ' .. run.iterations)
  return refusal, refusal and first or key
end

-- The model has asked again for a detached call, before it was given that call's result. It gives a
-- refusal and the first call's id. If that call has ended badly, `Repeats.judge` will decide.
function Repeats.judge_detached(id)
  local first = Records.load_call(id)
  if first and (not first.ended_at or first.status == 'succeeded') then
    return Answers.under_way(first), id
  end
end

function Repeats.accept(call, run, key)
  call.under_way = key
  Db.call('SET', key, call.id, 'PX', math.max(run.retention, call.queue_timeout))
end

return Repeats
