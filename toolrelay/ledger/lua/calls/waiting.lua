-- Where a call waits: ready on its queue, or parked with a reason in `waiting_for`.
--
--   approval   for a person            backoff   before the next attempt
--   limit      in a limit's line       thread    for the last attempt's thread to exit
--   duplicate  for its twin's outcome  agent     for its sub-agent's run
--   input      for a person's answer   storage   for the store or the database
--   completion for the job that it started elsewhere
--   session    for the calls ahead of it in its session
--
-- A parked call holds no worker and no message.

local Batch = require('batch')
local Candidates = require('candidates')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')
local Lines = require('lines')
local Placement = require('placement')
local Records = require('records')
local RunState = require('run_state')
local Sessions = require('sessions')
local SharedLimits = require('shared_limits')
local StorageWaits = require('storage_waits')

local Waiting = {}

local REASONS = {
  approval = true, limit = true, duplicate = true, backoff = true, thread = true,
  input = true, completion = true, agent = true, storage = true, session = true,
}
local STATUSES = { queued = true, awaiting_approval = true, awaiting_input = true, running = true }
local FOR_A_PERSON = { approval = 'awaiting_approval', input = 'awaiting_input' }

-- A call that a later format has parked is left for a process that knows that format.
function Waiting.is_unknown(call)
  return not STATUSES[call.status] or (call.waiting_for ~= nil and not REASONS[call.waiting_for])
end

-- The name under which one of a call's limits is counted: its 'tool', its customer's 'own', or a 'shared' one.
function Waiting.limit_key(call, kind)
  local run = kind == 'own' and Records.run_of(call)
  return run and call.tool .. '|' .. run.tenant .. '|' .. Records.customer_key(run)
    or kind == 'shared' and SharedLimits.key(call.limit) or call.tool
end

-- The key of the limit that it waits for.
function Waiting.held_under(call)
  return Waiting.limit_key(call, call.held_own and 'own' or call.held_shared and 'shared' or 'tool')
end

-- Take a call out of wherever it waits. Its deadline is for the caller to replace.
-- `claimant` is the worker that is about to run it, if one is.
function Waiting.vacate(call, claimant)
  if Records.is_ready(call) then
    Placement.leave(call, claimant)
  elseif call.waiting_for == 'limit' then
    Lines.remove(Keys.held .. Waiting.held_under(call), Records.run_of(call), call.id)
    if call.held_own or call.held_shared then
      Changes.tally(Keys.held_by_customer, call.tool, -1)
    end
    call.held_own, call.held_shared = nil, nil
  elseif call.waiting_for == 'duplicate' then
    Db.call('ZREM', Keys.waiters .. call.twin, call.id)
    call.twin = nil
  elseif call.waiting_for == 'storage' then
    StorageWaits.leave(call)
  elseif FOR_A_PERSON[call.waiting_for] then
    Index.remove(Keys.call_index, call, { 'status:' .. FOR_A_PERSON[call.waiting_for] })
    RunState.count_awaiting(call, -1)
  end
  if call.max_batch then
    Candidates.remove(call)
  end
  call.waiting_for = nil
  Changes.save_call(call)
end

-- `queued_at` is given where the call has been waiting for a worker all along.
function Waiting.enqueue(call, queued_at)
  Waiting.vacate(call)
  call.status, call.queued_at = 'queued', queued_at or Batch.now
  Placement.join(call)
end

function Waiting.park(call, reason, deadline)
  Waiting.vacate(call)
  call.status, call.waiting_for = FOR_A_PERSON[reason] or 'queued', reason
  if FOR_A_PERSON[reason] then
    Index.add(Keys.call_index, call, { 'status:' .. call.status })
    RunState.count_awaiting(call, 1)
    if call.session then
      Sessions.give_up_place(call)
    end
  end
  if deadline then
    Deadlines.set('call', call.id, deadline)
  else
    Deadlines.clear('call', call.id)
  end
end

-- For a call that is ready. Its queue_timeout keeps running.
function Waiting.park_for_storage(call, kind)
  Waiting.park(call, 'storage', call.queued_at + call.queue_timeout)
  StorageWaits.join(call, kind)
end

return Waiting
