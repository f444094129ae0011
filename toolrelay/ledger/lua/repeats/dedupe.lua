-- Entries that record an effect, so that repeats.lua can keep it from happening twice.
-- An entry is { idempotency_key } and then one of:
--
--   owner             a call is making the effect, and repeats wait for it
--   outcome, source   it was made, or may have been, by that call
--   neither           nothing happened, and the next repeat runs, under the same idempotency key
--
-- There is one under the dedupe key of a tool that asks for it, and one under the fingerprint of
-- any call that may have had its effect without succeeding. An entry holds nothing that a user or a
-- tool wrote: first_call.lua reads that from its source. Its outcome is { status }, and may have
-- `in_doubt`, `error` { type }, and `confirmed` for an effect that is known without its result.
-- With an outcome, it may also have:
--
--   customer, at    a digest of whose it is, and since when
--   conversation    for a doubt, a digest of its conversation's id
--   arguments       a digest of all the call's arguments
--   turn, context   under a fingerprint: the turn that asked for it, and its call's `context_digest`
--   told            { at, said }: when the model last heard of it. With `background`, only a run that
--                   starts after that hears of it. `via` is the top run's call whose sub-agent heard of it
--   earlier         the entries that it replaced, in case it did not happen
--
-- An entry that holds a doubt does not expire.

local Batch = require('batch')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Unfinished = require('unfinished')
local Waiting = require('waiting')

local Dedupe = {}

local WAITER_BATCH = 200
local MAX_EARLIER = 100
local OWNER_CHECK_LEASES = 6

-- Nearly all entries are plain successes, and may stay for months. They are stored as lists of these.
local LISTED = { 'idempotency_key', 'source', 'at', 'customer', 'arguments' }

local function encode(entry)
  local outcome = entry.outcome
  if not outcome or outcome.status ~= 'succeeded' or outcome.confirmed or entry.turn then
    return cjson.encode(entry)
  end
  local list = {}
  for i, name in ipairs(LISTED) do
    list[i] = entry[name] or false
  end
  return cjson.encode(list)
end

-- The entry under a key, or nothing. A second value says that the key holds something else.
function Dedupe.load(key)
  local stored, damaged = Db.get_json(Keys.dedupe .. key)
  if not (stored and #stored == #LISTED) then
    return stored, damaged
  end
  local entry = { outcome = { status = 'succeeded' } }
  for i, name in ipairs(LISTED) do
    entry[name] = stored[i] or nil
  end
  return entry
end

-- Like `load`, but it also counts as damaged an entry whose owner has vanished.
function Dedupe.read(key)
  local entry, damaged = Dedupe.load(key)
  local owner = entry and entry.owner and Records.load_call(entry.owner)
  if entry and entry.owner and not (owner and owner.dedupe and not owner.ended_at) then
    Damage.report(Keys.dedupe .. key, 'The call that held this entry has lost its record.')
    return nil, true
  end
  return entry, damaged
end

function Dedupe.is_taken(entry)
  return entry ~= nil and (entry.outcome or entry.owner) ~= nil
end

-- Like `read`, with the key as a third value. `shared` is what the key would be with no customer,
-- since an entry that was made with none matches every customer's calls.
function Dedupe.find(key, shared)
  local entry, damaged = Dedupe.read(key)
  if shared and not (damaged or Dedupe.is_taken(entry)) then
    local common, common_damaged = Dedupe.read(shared)
    if common_damaged or Dedupe.is_taken(common) and not common.customer then
      return common, common_damaged, shared
    end
  end
  return entry, damaged, key
end

-- The entry, or the latest of those that it replaced, if it is in doubt.
function Dedupe.doubt_in(entry)
  local earlier = entry and entry.earlier or {}
  for i = #earlier + 1, 1, -1 do
    local each = earlier[i] or entry
    if each and each.outcome and each.outcome.in_doubt then
      return each
    end
  end
end

function Dedupe.release_waiters(key)
  local waiting = Db.call('ZRANGE', Keys.waiters .. key, 0, WAITER_BATCH - 1)
  for _, id in ipairs(waiting) do
    local call = Records.load_call(id)
    if call and call.twin == key then
      Limits.dispatch(call)
    else
      Db.call('ZREM', Keys.waiters .. key, id)
    end
  end
  if #waiting == WAITER_BATCH then
    Deadlines.set('waiters', key, Batch.now)
  elseif waiting[1] then
    Deadlines.clear('waiters', key)
  end
end

function Dedupe.wait_for_twin(call, key)
  Waiting.park(call, 'duplicate')
  call.twin = key
  Db.call('ZADD', Keys.waiters .. key, call.position, call.id)
  Deadlines.ensure('waiters', key, Batch.now + OWNER_CHECK_LEASES * Batch.lease)
  if Records.run_of(call).attached then -- See deadlocks.lua.
    Deadlines.hasten('stuck', 'twin ' .. key, Batch.now + 1000)
  end
end

-- The owner lets its waiters go when it ends. This is for one whose record is lost before that.
function Dedupe.check_waiters(key)
  local entry = Dedupe.read(key)
  if not (entry and entry.owner) then
    Dedupe.release_waiters(key)
  elseif Db.call('EXISTS', Keys.waiters .. key) == 1 then
    Deadlines.set('waiters', key, Batch.now + OWNER_CHECK_LEASES * Batch.lease)
  end
end

-- Let the same call in another context find this call's entry. An operator's retry takes the place
-- of another context's entry only once it has succeeded.
function Dedupe.share_with_other_contexts(call, milliseconds)
  if not call.dedupe.any_context then
    return
  end
  local pointer = Keys.any_context .. call.dedupe.any_context
  local other = call.retry_of and call.status ~= 'succeeded' and Db.call('GET', pointer)
  if not (other and other ~= call.dedupe.key and Dedupe.is_taken((Dedupe.read(other)))) then
    Db.call('SET', pointer, call.dedupe.key, 'PX', milliseconds)
  end
end

-- An operator's retry runs in spite of a recorded outcome. It keeps that outcome as `fallback`,
-- to put back if nothing comes of the retry.
function Dedupe.take_key(call, dedupe, entry)
  call.dedupe = dedupe
  if entry and not call.retry_of then
    call.idempotency_key = entry.idempotency_key
  end
  local fallback = entry and entry.outcome and entry or nil
  local taken = { idempotency_key = call.idempotency_key, owner = call.id, fallback = fallback }
  taken.customer = Records.digest(Records.run_of(call).customer)
  Db.call('SET', Keys.dedupe .. dedupe.key, cjson.encode(taken))
  Dedupe.share_with_other_contexts(call, Records.run_of(call).retention)
end

-- What an entry keeps of an outcome.
function Dedupe.summary(outcome)
  local error = outcome.in_doubt and { type = outcome.error.type } or nil
  return { status = outcome.status, in_doubt = outcome.in_doubt, error = error, confirmed = outcome.confirmed }
end

-- An entry for a call's outcome. `replaced` is kept in it, unless the call has succeeded.
function Dedupe.new_entry(call, outcome, replaced)
  local run = Records.run_of(call)
  local entry = { idempotency_key = call.idempotency_key, source = call.id, at = Batch.now }
  entry.customer, entry.outcome = Records.digest(run.customer), Dedupe.summary(outcome)
  entry.conversation = outcome.in_doubt and Records.digest(run.conversation_id) or nil
  if outcome.status ~= 'succeeded' and replaced and replaced.outcome then
    entry.earlier, replaced.earlier = replaced.earlier or {}, nil
    entry.earlier[math.min(#entry.earlier + 1, MAX_EARLIER)] = replaced
  end
  return entry
end

function Dedupe.new_fingerprint_entry(call, outcome, replaced)
  local entry = Dedupe.new_entry(call, outcome, replaced)
  entry.turn, entry.context = Unfinished.turn_of(call), call.context_digest
  return entry
end

function Dedupe.store(key, entry, milliseconds)
  Db.call('SET', Keys.dedupe .. key, encode(entry), 'PX', math.max(milliseconds, 1))
  if Dedupe.doubt_in(entry) then
    Db.call('PERSIST', Keys.dedupe .. key)
  end
end

function Dedupe.update(key, entry)
  Db.call('SET', Keys.dedupe .. key, encode(entry), 'KEEPTTL')
end

return Dedupe
