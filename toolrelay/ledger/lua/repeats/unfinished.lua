-- What a conversation remembers of a call that has not succeeded yet. Under the call's fingerprint:
--
--   keys              the idempotency keys of the calls that did not succeed, oldest first
--   turn, position    those of the latest such call to start or to fail
--   lent              how many of the keys have gone to that turn's calls
--   keys_until        for calls with no conversation, when the keys are forgotten
--   under_way         the id of a call that runs on, though the model has its answer
--   failed            some call has failed, so a bulk retry may ask whether it is still the latest
--
-- A call that succeeds at its first try, in the foreground, leaves no record.

local Batch = require('batch')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local Unfinished = {}

local MAX_KEYS = 100

Unfinished.SCOPE_LIFE = 3600000

-- How long a run's calls are compared with later ones.
function Unfinished.life(run)
  return run.scope and math.min(Unfinished.SCOPE_LIFE, run.retention) or run.retention
end

-- An operator's retry counts as part of the turn that asked for the call.
function Unfinished.turn_of(call)
  return Records.split_id(call.id) .. ' ' .. call.iteration
end

function Unfinished.key_of(call)
  return Keys.unfinished .. call.fingerprint .. (call.context_digest or '')
end

-- A call that no worker has validated has no fingerprint. If it fails, it leaves a mark under this
-- key, and its tool's later calls in that conversation then leave records even if they succeed.
function Unfinished.mark_of(call, run)
  return Keys.unvalidated .. redis.sha1hex(run.tenant .. ' ' .. call.tool .. ' ' .. (run.scope or run.conversation_id))
end

-- What stands in for the fingerprint of such a call: a digest of its arguments as they were sent.
function Unfinished.text_key(call, run)
  local arguments = Records.get_field(call, 'arguments') or ''
  return redis.sha1hex(cjson.encode({ Unfinished.mark_of(call, run), run.customer or '', arguments }))
end

-- For such a call that is about to end in doubt, so that its repeats are still found.
function Unfinished.know_by_text(call, run)
  call.fingerprint = Unfinished.text_key(call, run)
  Db.call('SET', Unfinished.mark_of(call, run), '', 'PX', Unfinished.life(run))
end

function Unfinished.read(call)
  local record = Db.get_json(Unfinished.key_of(call))
  if record and record.keys_until and Batch.now >= record.keys_until then
    record.keys, record.lent = {}, 0
  end
  return record
end

-- Whether another turn has asked for the same call since this one was made.
function Unfinished.is_superseded(record, turn, position)
  return record ~= nil and record.turn ~= turn and record.position > position
end

-- A failed call can be retried for as long as its run is kept, so its record is kept as long.
local function write(call, run, record)
  record.keys_until = run.scope and Batch.now + Unfinished.life(run)
  if record.failed or record.under_way or record.keys[1] then
    local life = record.failed and run.retention or Unfinished.life(run)
    Db.call('SET', Unfinished.key_of(call), cjson.encode(record), 'PX', life)
  else
    Db.call('DEL', Unfinished.key_of(call))
  end
end

local function place_of(record, key)
  for i, each in ipairs(record.keys) do
    if each == key then
      return i
    end
  end
end

-- In front of those that are not lent yet, so that it goes to no other call of the latest turn.
local function add_key(record, key)
  if not place_of(record, key) and #record.keys < MAX_KEYS then
    record.lent = record.lent + 1
    table.insert(record.keys, record.lent, key)
  end
end

local function drop_key(record, key)
  local place = place_of(record, key)
  if place then
    table.remove(record.keys, place)
    record.lent = record.lent - (place <= record.lent and 1 or 0)
  end
end

local function make_latest(record, call)
  local turn = Unfinished.turn_of(call)
  record = record or { keys = {}, position = call.position }
  if record.turn ~= turn then
    record.turn, record.lent = turn, 0
  end
  record.position = call.position > record.position and call.position or record.position
  return record
end

local function record_with(call)
  local record = Unfinished.read(call)
  return record and call.position <= record.position and record or make_latest(record, call)
end

-- A call starts its first attempt. It takes over the key of an earlier call that did not succeed.
-- Equal calls of one turn are separate effects, so each takes another key.
-- `spent` is a key whose effect is known to have happened.
function Unfinished.start(call, run, record, spent)
  local after_unvalidated = Db.call('EXISTS', Unfinished.mark_of(call, run)) == 1
  if not (record or after_unvalidated or call.background or call.followed) then
    return
  end
  record = make_latest(record, call)
  drop_key(record, spent)
  if call.retry_of and call.idempotent then -- The model may ask again meanwhile, under this key.
    add_key(record, call.idempotency_key)
  elseif call.background or call.followed then
    record.under_way = call.id
  end
  if record.keys[record.lent + 1] and not call.retry_of then
    record.lent = record.lent + 1
    call.idempotency_key = record.keys[record.lent]
  end
  record.failed = record.failed or after_unvalidated or nil
  call.followed = true
  write(call, run, record)
end

-- The model stops waiting for a call that has not ended, and may ask again meanwhile.
-- One that no worker has validated yet gets its record when it starts.
function Unfinished.follow(call, run)
  call.followed = true
  if not call.fingerprint then
    return
  end
  local record = record_with(call)
  if call.idempotent then
    add_key(record, call.idempotency_key)
  else
    record.under_way = call.id
  end
  write(call, run, record)
end

-- A call has ended. `keeps_key` says that its effect may have been made under its idempotency key.
function Unfinished.finish(call, run, keeps_key)
  local failed = Records.FAILURES[call.status]
  if not call.fingerprint then
    if failed and Index.series_of(call) ~= Index.UNKNOWN_TOOL then
      Db.call('SET', Unfinished.mark_of(call, run), '', 'PX', Unfinished.life(run))
    end
    return
  elseif not (failed or keeps_key or call.followed) then
    return
  end
  local record = record_with(call)
  local is_unheard = call.retry_of and call.idempotent and not call.dedupe -- The model may yet ask for it.
  if keeps_key then
    add_key(record, call.idempotency_key)
  elseif call.status == 'succeeded' and not is_unheard then
    drop_key(record, call.idempotency_key)
  end
  record.failed = record.failed or failed
  record.under_way = record.under_way ~= call.id and record.under_way or nil
  write(call, run, record)
end

return Unfinished
