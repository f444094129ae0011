-- Ending the work that depended on a damaged or missing record, so that nothing waits for it.
-- Whoever finds such a record sets a `repair` deadline, and the sweep comes here.

local Attempts = require('attempts')
local Batch = require('batch')
local Changes = require('changes')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Settle = require('settle')
local Shares = require('shares')
local Turns = require('turns')

local Repair = {}

local SCRUB_BATCH = 500
local MAX_NAMESAKES = 1000
local CHECKED_AT_ONCE = 20

local function iteration_of(run, key)
  for iteration = run.iterations, 0, -1 do
    for other in Records.call_keys(run, iteration) do
      if other == key then
        return iteration
      end
    end
  end
end

local function position_of(call, run)
  local facet = 'id:' .. Index.lookup_key(call)
  local from, to = '[' .. facet .. '|' .. run.position, '(' .. facet .. '}'
  for _, member in ipairs(Db.call('ZRANGE', Keys.call_index, from, to, 'BYLEX', 'LIMIT', 0, MAX_NAMESAKES)) do
    local position, id = Index.parse(member)
    if id == call.id then
      return position
    end
  end
  return run.position
end

-- Put a bare record in the call's place. Unless the call had ended, it now ends, in doubt.
local function replace_call(id, run)
  local _, key = Records.split_id(id)
  local iteration, transcript = iteration_of(run, key), Keys.transcript .. run.id
  if not iteration then
    return
  end
  local call = {
    id = id,
    tool_call_id = key,
    tool = Index.UNKNOWN_TOOL,
    iteration = iteration,
    idempotency_key = Turns.idempotency_key(id),
    created_at = run.created_at,
    background = iteration == 0 or Db.call('HEXISTS', transcript, 'notice:' .. key) == 1 or nil,
    detached = Db.call('HEXISTS', transcript, 'detached:' .. key) == 1 or nil,
  }
  call.position = position_of(call, run)
  Batch.loaded[id] = call
  local outcome = Settle.verdict('lost', 'damaged_record', "This call's record in Redis was damaged. It may or "
    .. 'may not have taken effect. Do not try it again: say that a person must check it.')
  if Db.call('HEXISTS', transcript, 'content:' .. key) == 1 then
    call.status, call.error, call.ended_at = outcome.status, outcome.error, Batch.now
    call.in_doubt = Index.has(Keys.call_index, call, 'doubt') or nil
    call.holds_run = call.in_doubt
    return Changes.save_call(call)
  end
  for _, reason in ipairs({ 'approval', 'input' }) do
    call.waiting_for = Index.has(Keys.call_index, call, 'status:awaiting_' .. reason) and reason or call.waiting_for
  end
  outcome.in_doubt = true
  Settle.call(call, outcome)
end

local function give_up_run(id)
  for _, key in ipairs(Changes.keys_of({ id = id })) do
    Db.set_aside(key)
  end
  Changes.signal(Keys.attention_signal, id)
  Changes.signal(Keys.events_signal .. id, '')
  for _, facet in ipairs({ 'open', 'status:awaiting_approval', 'status:awaiting_input' }) do
    Deadlines.set('scrub', 'runs ' .. facet .. '|', Batch.now)
    Deadlines.set('scrub', 'calls ' .. facet .. '|', Batch.now)
  end
end

function Repair.record(id)
  local run_id = Records.split_id(id) or id
  Batch.reported[id], Batch.reported[run_id] = true, true
  local run = Records.load_run(run_id)
  if not run then
    give_up_run(run_id)
  elseif id ~= run_id and not Records.load_call(id) then
    replace_call(id, run)
  end
  Deadlines.clear('repair', id) -- Loading the record has set it again.
  Deadlines.clear('repair', run_id)
end

-- Take the runs that are gone, and their calls, out of one facet: they would count as backlog.
-- `place` is the index's name and the member to go on after.
function Repair.scrub(place)
  local name, after = string.match(place, '^(%a+) (.+)$')
  local index, last = name == 'runs' and Keys.run_index or Keys.call_index, string.match(after, '^[^|]+') .. '}'
  local members = Db.call('ZRANGE', index, '(' .. after, '(' .. last, 'BYLEX', 'LIMIT', 0, SCRUB_BATCH)
  for _, member in ipairs(members) do
    local _, id = Index.parse(member)
    if not id or Db.call('EXISTS', Keys.run .. (Records.split_id(id) or id)) == 0 then
      Db.call('ZREM', index, member)
    end
  end
  if members[SCRUB_BATCH] then
    Deadlines.set('scrub', name .. ' ' .. members[SCRUB_BATCH], Batch.now)
  end
end

-- Free the permits and places that lost records held. A limit's line calls this while it waits.
function Repair.limits(limit_key)
  for _, permit in ipairs(Db.call('SRANDMEMBER', Keys.permits .. limit_key, CHECKED_AT_ONCE)) do
    local token, id = string.match(permit, '^(%S+) (.+)$')
    if id and not Attempts.find(Records.load_call(id), token) then
      Db.call('SREM', Keys.permits .. limit_key, permit)
    end
  end
  for _, id in ipairs(Db.call('SRANDMEMBER', Keys.released .. limit_key, CHECKED_AT_ONCE)) do
    local call = Records.load_call(id) or {}
    if not (call.released or call.has_customer_slot or call.has_shared_place) then
      Db.call('SREM', Keys.released .. limit_key, id)
    end
  end
end

-- A lost record leaves its queue's counts of running calls and held slots too high, until no call is under way.
function Repair.counts()
  if Index.count(Keys.call_index, 'open') == 0 then
    Changes.flush()
    Db.call('DEL', Keys.running, Keys.batched, Keys.held_by_customer)
    for _, queue in ipairs(Db.call('HKEYS', Keys.queues)) do
      Db.call('DEL', Keys.running_for .. queue)
      Shares.reset(queue)
    end
  end
end

-- A script failed half-way. Whatever it left of its call, the sweep must come to look at it.
function Repair.after_error(id, why)
  Damage.report(id or 'a script', why)
  local call = id and Batch.loaded[id]
  if call and call.tool and call.status == 'running' then
    Deadlines.ensure('call', id, Batch.now + Batch.lease)
  end
end

return Repair
