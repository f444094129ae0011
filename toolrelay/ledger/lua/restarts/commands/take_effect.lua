-- Redis is behind. Write again the entries that an archived call left, so that its repeats are known.
-- In:  run and call (as the archive has them)

local Batch = require('batch')
local Dedupe = require('dedupe')
local Doubts = require('doubts')
local Records = require('records')
local Unfinished = require('unfinished')

local function outcome_of(call)
  if call.resolution then
    return call.resolution.happened and Doubts.HAPPENED or nil
  end
  return { status = call.status, error = call.error, in_doubt = call.in_doubt }
end

-- Unless a later call has written there. Gives how long it lasts, if it was stored.
local function store(key, entry, life)
  local found, left = Dedupe.load(key), entry.at + life - Batch.now
  local is_latest = not (found and found.outcome and (found.at or 0) >= entry.at)
  if is_latest and (left > 0 or entry.outcome.in_doubt) then
    Dedupe.store(key, entry, left)
    Dedupe.release_waiters(key)
    return math.max(left, 1)
  end
end

local function take(call, run)
  local outcome = outcome_of(call)
  if not outcome then
    return
  end
  local entry = Dedupe.new_entry(call, outcome)
  entry.at = call.ended_at
  if call.fingerprint and (call.in_doubt or call.resolution) then
    local in_turn = Dedupe.new_fingerprint_entry(call, outcome)
    in_turn.at = call.ended_at
    store(call.fingerprint, in_turn, Unfinished.life(run))
  end
  call.dedupe = call.deduped
  if call.dedupe then
    entry.arguments = call.dedupe.arguments
    local left = store(call.dedupe.key, entry, call.dedupe.ttl or Unfinished.life(run))
    if left then
      Dedupe.share_with_other_contexts(call, left)
    end
  end
end

return function(args)
  local run, call = cjson.decode(args.run), cjson.decode(args.call)
  if Records.load_run(run.id) then
    return take(call, run)
  end
  Batch.loaded[run.id] = run -- Only for `Records.run_of`: nothing saves it.
  local ok, why = pcall(take, call, run)
  Batch.loaded[run.id] = nil
  assert(ok, why)
end
