-- Keeping a doubt until someone resolves it, and recording whether a call had its effect.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Dedupe = require('dedupe')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Unfinished = require('unfinished')

local Doubts = {}

local MAX_REPEATS = 1000

Doubts.HAPPENED = { status = 'succeeded', confirmed = true }

-- The keys of the entries that may name this call, each with how long it lasts once it holds no doubt.
local function entries_of(call, run)
  local lives = {}
  for _, key in pairs({ call.fingerprint, call.remembered_under }) do
    lives[key] = Unfinished.life(run)
  end
  if call.dedupe then
    lives[call.dedupe.key] = call.dedupe.ttl or Unfinished.life(run)
  end
  return pairs(lives)
end

-- While it is open, its run does not expire, and is passed over by an erasure by age.
function Doubts.hold(call, run)
  call.holds_run, run.pending = true, run.pending + 1
  Changes.save_call(call)
  for key in entries_of(call, run) do
    if Dedupe.doubt_in((Dedupe.load(key))) then
      Db.call('PERSIST', Keys.dedupe .. key)
    end
  end
  if call.alike and call.fingerprint then
    Db.call('ZADD', Keys.alike .. call.alike, Batch.now, call.fingerprint)
  end
end

-- Let the run and the entries expire again, unless they hold another call's doubt too.
function Doubts.release(call, run)
  if call.holds_run then
    call.holds_run, run.pending = nil, run.pending - 1
    Changes.save_call(call)
  end
  for key, life in entries_of(call, run) do
    local entry = Dedupe.load(key)
    local doubt = Dedupe.doubt_in(entry)
    if not doubt or doubt.source == call.id then
      if entry and not entry.owner then
        Db.call('PEXPIRE', Keys.dedupe .. key, math.max(life, 1), 'NX')
      end
      if call.alike then
        Db.call('ZREM', Keys.alike .. call.alike, key)
      end
    end
  end
end

-- The entry as it should be, now that it is known whether the call's effect happened.
local function corrected(entry, source, happened)
  local kept = {}
  for _, earlier in ipairs(entry.earlier or {}) do
    kept[#kept + 1] = corrected(earlier, source, happened).outcome and earlier or nil
  end
  if entry.fallback then
    entry.fallback = corrected(entry.fallback, source, happened)
  elseif entry.source == source and happened then
    entry.outcome, entry.told = Doubts.HAPPENED, nil
  elseif entry.source == source then
    entry = table.remove(kept) or { idempotency_key = entry.idempotency_key }
  end
  entry.earlier = kept[1] and kept
  return entry
end

-- For a call in doubt, one that failed after it had started, or a repeat of either.
function Doubts.resolve(call, resolution)
  local run = Records.run_of(call)
  resolution.at = Batch.now
  if call.holds_run and call.fingerprint and not (resolution.happened or Unfinished.read(call)) then
    Unfinished.finish(call, run, true) -- The doubt has outlived the record of its idempotency key.
  end
  Index.remove(Keys.call_index, call, { 'doubt' })
  local shared = Db.call('SPOP', Keys.repeats .. call.id, MAX_REPEATS)
  for _, id in ipairs({ call.id, unpack(shared) }) do
    local doubted = Records.load_call(id)
    if doubted then
      doubted.in_doubt, doubted.resolution = nil, resolution
      Changes.save_call(doubted)
      Changes.emit_call(doubted, 'call.decided', { happened = resolution.happened, by = resolution.by })
    end
  end
  for key in entries_of(call, run) do
    local entry = Dedupe.load(key)
    if entry then
      Dedupe.update(key, corrected(entry, call.duplicate_of or call.id, resolution.happened))
    end
  end
  Doubts.release(call, run)
end

return Doubts
