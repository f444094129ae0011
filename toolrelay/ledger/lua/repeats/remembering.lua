-- What a call that has ended leaves behind, for repeats.lua to compare later calls with.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Dedupe = require('dedupe')
local Doubts = require('doubts')
local Family = require('family')
local Keys = require('keys')
local Unfinished = require('unfinished')

local Remembering = {}

local function under_dedupe_key(call, run, outcome, had_effect)
  local dedupe = call.dedupe
  local life = dedupe.ttl or Unfinished.life(run)
  local fallback = (Dedupe.load(dedupe.key) or {}).fallback
  local entry = fallback or { idempotency_key = call.idempotency_key }
  if had_effect then
    call.deduped, entry = dedupe, Dedupe.new_entry(call, outcome, fallback)
    entry.arguments = dedupe.arguments
  end
  Dedupe.store(dedupe.key, entry, life)
  Dedupe.share_with_other_contexts(call, life)
  Dedupe.release_waiters(dedupe.key)
end

-- A message that comes before the model has replied to a failure is no request to try again.
local function note_untold(run)
  if run.model and not (run.ended_at or run.untold_since) then
    run.untold_since = Batch.now
    Changes.save_run(run)
  end
end

local function under_fingerprint(call, run, outcome)
  local key, life = call.fingerprint, Unfinished.life(run)
  local before = Dedupe.load(key)
  if call.in_doubt then
    Dedupe.store(key, Dedupe.new_fingerprint_entry(call, outcome, before), life)
  elseif call.status ~= 'succeeded' then
    local entry = Dedupe.new_fingerprint_entry(call, { status = call.status }, before)
    entry.told = { at = Batch.now, said = run.said, background = call.background }
    for above in Family.above(run) do
      entry.told.via, entry.told.background = above.id, entry.told.background or above.background
    end
    Dedupe.store(key, entry, life)
    if not (call.background or call.retry_of) then
      note_untold(Family.top(run))
    end
  elseif Dedupe.doubt_in(before) then
    return -- Only a resolution ends a doubt.
  elseif call.retry_of then -- The model has not heard that it happened, and may ask again.
    Dedupe.store(key, Dedupe.new_fingerprint_entry(call, Doubts.HAPPENED), life)
  elseif before and before.turn ~= Unfinished.turn_of(call) then
    Db.call('DEL', Keys.dedupe .. key)
  end
end

-- `attempt` is the one that produced the outcome, if one did.
function Remembering.call(call, run, outcome, attempt)
  local succeeded, ran = call.status == 'succeeded', not call.duplicate_of
  local uncertain = ran and not succeeded and (call.in_doubt
    or attempt and not attempt.harmless and not call.idempotent and call.status ~= 'tool_error')

  if call.under_way and Db.call('GET', call.under_way) == call.id then
    Db.call('DEL', call.under_way)
  end
  if call.child_run_id and not (call.background or call.retry_of) then -- Its answer may tell of a failure.
    note_untold(run)
  end
  if call.dedupe then
    under_dedupe_key(call, run, outcome, ran and (succeeded or uncertain))
  end
  if call.fingerprint and (uncertain or succeeded and call.followed and not call.idempotent) then
    under_fingerprint(call, run, outcome)
  end
  if ran then
    Unfinished.finish(call, run, uncertain or call.idempotent and not succeeded)
  end
  if uncertain then
    call.remembered_under = call.dedupe and call.dedupe.key or call.fingerprint
  end

  call.under_way, call.followed = nil, nil
  if call.in_doubt and ran then
    Doubts.hold(call, run)
  else
    call.dedupe, call.alike = nil, nil
  end
  if succeeded and call.idempotent then -- Forks and bulk retries look at the others' fingerprints.
    call.fingerprint, call.context_digest = nil, nil
  end
end

return Remembering
