-- Entries that record an effect, so that repeats.lua can keep it from happening twice.
-- An entry is { idempotency_key } and then one of:
--
--   owner             a call is making the effect, and repeats wait for it
--   outcome, source   it was made, or may have been, by that call
--   neither           nothing happened, and the next repeat runs, under the same idempotency key
--
-- There is one under the dedupe key of a tool that asks for it, and one under the fingerprint of
-- any call that may have had its effect without succeeding. An entry has its own copy of the
-- outcome, since it may outlive the run. With an outcome, it may also have:
--
--   tenant, customer, conversation, at   whose it is (the middle two are digests), and since when
--   arguments, asked                     a digest of all the call's arguments, and their first words
--   turn, context                        the turn that asked for it, and its call's `context_digest`
--   told                                 { at, said }: when the model last heard of it
--   earlier                              the entries that it replaced, in case it did not happen
--
-- An entry that holds a doubt does not expire.

local Batch = require('batch')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local Folders = require('folders')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Unfinished = require('unfinished')
local Waiting = require('waiting')

local Dedupe = {}

local WAITER_BATCH = 200
local MAX_EARLIER = 100
local OWNER_CHECK_LEASES = 6

-- The entry under a key, or nothing. A second value says that there is one which cannot be trusted.
function Dedupe.read(key)
  local entry, damaged = Db.get_json(Keys.dedupe .. key)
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

-- All that is left of an outcome after an erasure.
function Dedupe.without_content(outcome)
  local text = 'The same call was already made. It may or may not have taken effect. Do not try it again.'
  return {
    status = outcome.status,
    content = outcome.error and text or 'This was already done.',
    error = outcome.error and { type = outcome.error.type, message = text },
    in_doubt = outcome.in_doubt,
    erased = true,
  }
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

-- An entry for a call's outcome. `replaced` is kept in it, unless the call has succeeded.
function Dedupe.new_entry(call, outcome, replaced)
  local run = Records.run_of(call)
  local entry = { idempotency_key = call.idempotency_key, source = call.id, tenant = run.tenant, at = Batch.now }
  entry.customer, entry.conversation = Records.digest(run.customer), Records.digest(run.conversation_id)
  entry.turn, entry.context = Unfinished.turn_of(call), call.context_digest
  entry.outcome = {
    status = outcome.status,
    content = outcome.content,
    result = outcome.result,
    error = outcome.error,
    in_doubt = outcome.in_doubt,
    files = outcome.files,
    folders = outcome.folders,
  }
  if outcome.status ~= 'succeeded' and replaced and replaced.outcome then
    entry.earlier, replaced.earlier = replaced.earlier or {}, nil
    entry.earlier[math.min(#entry.earlier + 1, MAX_EARLIER)] = replaced
  end
  return entry
end

-- The entry's values in the store are held for the same time.
function Dedupe.store(key, entry, milliseconds)
  Db.call('SET', Keys.dedupe .. key, cjson.encode(entry), 'PX', math.max(milliseconds, 1))
  if Dedupe.doubt_in(entry) then
    Db.call('PERSIST', Keys.dedupe .. key)
  end
  for _, each in ipairs({ entry, unpack(entry.earlier or {}) }) do
    for _, folder in ipairs(each.outcome and each.outcome.folders or {}) do
      Folders.hold(folder, milliseconds)
    end
  end
end

function Dedupe.update(key, entry)
  Db.call('SET', Keys.dedupe .. key, cjson.encode(entry), 'KEEPTTL')
end

return Dedupe
