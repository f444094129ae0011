-- Loading runs and calls. One hash holds a run and all its calls, so they expire together:
--
--   state                     the run, as JSON
--   context, metadata, output, trace, webhook_url
--   secrets                   only while the run or one of its calls is under way
--   files                     the files that the run was given or has inherited, as JSON
--   file:ID                   one of those, or one from a result
--   folders                   the folders of the store that it uses: see folders.lua
--   request_name              see runs/commands/name_run.lua
--   keys:N                    the keys of iteration N's calls, in order; keys:0 has operators' retries
--   call:KEY                  a call, as JSON
--   arguments:KEY, traceback:KEY, preview:KEY, validated:KEY
--   result:KEY                its JSON, or a sign that the transcript has it: see history/rows.py
--   early:KEY                 a completion that came while the call's function was still running
--   checkpoint:KEY            only while the call is under way: see checkpoints.lua
--   same:DIGEST, inherited:ID in a fork, the effects that it must not make again: see forks.py
--   policy:TOOL@VERSION       the options that its calls were made under
--   owed:N                    a mark, until the webhook for event N has arrived or is given up
--   webhook:N, sending:N      attempts at delivering event N, and the one in flight
--
-- fields.lua lists what a run and a call hold.
-- A call's id is `RUN.KEY`. Large values have fields of their own, so no transition parses them.
-- With a store, such a field may hold a reference in place of its value: see values.py.

local Batch = require('batch')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local Decoded = require('decoded')
local Fields = require('fields')
local Keys = require('keys')

local Records = {}

Records.FAILURES = { failed = true, timed_out = true, lost = true, expired = true }
-- The error types of failures that come of one caller's rights or input. They open no breaker, and eject no worker.
Records.CALLERS_FAULTS = { forbidden = true, invalid_secret = true, missing_secret = true, mcp_invalid_params = true }

function Records.split_id(call_id)
  local run_id = Batch.run_ids[call_id]
  if run_id then
    return run_id, Batch.call_keys[call_id]
  end
  local dot = string.find(call_id, '.', 1, true)
  if not dot or dot == 1 or dot == #call_id then
    return nil
  end
  run_id = string.sub(call_id, 1, dot - 1)
  Batch.run_ids[call_id], Batch.call_keys[call_id] = run_id, string.sub(call_id, dot + 1)
  return run_id, Batch.call_keys[call_id]
end

-- The next sweep ends whatever depended on this run or call: see repair.lua.
function Records.report(id, why)
  Damage.report(id, why)
  if Batch.writes then
    Deadlines.set('repair', id, Batch.now)
  end
end

-- A record that is damaged is reported, and then treated as missing.
local function load(kind, id, stored)
  local record = stored and Decoded.take(stored)
  if stored and not record then
    record = Db.decode(stored)
    local fault = Fields.fault(kind, record)
    if fault then
      return Records.report(id, fault)
    end
  end
  return record or nil
end

function Records.load_run(id)
  local run = Batch.loaded[id]
  if not run then
    run = load('run', id, Db.call('HGET', Keys.run .. id, 'state'))
    Batch.loaded[id] = run
  end
  return run
end

-- The call and its run, or nothing.
function Records.load_call(id)
  local run_id, key = Records.split_id(id)
  local run, call = run_id and Records.load_run(run_id), Batch.loaded[id]
  if run and not call then
    call = load('call', id, Db.call('HGET', Keys.run .. run_id, 'call:' .. key))
    Batch.loaded[id] = call
  end
  if run and call then
    return call, run
  end
end

function Records.run_of(call)
  return Batch.loaded[Batch.run_ids[call.id]] or Records.load_run((Records.split_id(call.id)))
end

-- The call that a sub-agent works for, and that call's run. Nothing for any other run.
function Records.parent_of(run)
  if run.parent_call_id then
    return Records.load_call(run.parent_call_id)
  end
end

-- The run that this one goes on from, was forked from, or is a sub-agent of.
function Records.origin_id(run)
  return run.previous_run_id or run.forked_from or run.parent_call_id and (Records.split_id(run.parent_call_id))
end

-- `viewer` is a tenant, or { tenant, customer }. With none, every run is visible.
function Records.visible(run, viewer)
  if run and type(viewer) == 'table' then
    return run.tenant == viewer[1] and run.customer == viewer[2]
  end
  return run and (not viewer or run.tenant == viewer)
end

-- A short name for a user's text, fit for a key.
function Records.digest(text)
  return text and string.sub(redis.sha1hex(text), 1, 16)
end

-- Runs with no customer count as one customer.
function Records.customer_key(run)
  return run.customer and Records.digest(run.customer) or '-'
end

-- The run that `args.id` names, unless `args.tenant` may not see it.
function Records.find_run(args)
  local run = not string.find(args.id, '.', 1, true) and Records.load_run(args.id)
  return Records.visible(run, args.tenant) and run or nil
end

function Records.find_call(args)
  local call, run = Records.load_call(args.id)
  if Records.visible(run, args.tenant) then
    return call, run
  end
end

-- The id of the run that was started under one of these idempotency keys, and its request's digest.
function Records.first_under(keys)
  local first
  for _, key in ipairs(keys) do
    first = Db.call('HMGET', Keys.idempotency .. key, 'run', 'request')
    if first[1] then
      break
    end
  end
  return first
end

function Records.get_field(call, name)
  local run_id, key = Records.split_id(call.id)
  return Db.call('HGET', Keys.run .. run_id, name .. ':' .. key)
end

-- A turn that this batch has added is not yet in the hash.
function Records.call_keys(run, iteration)
  local field, changed = 'keys:' .. iteration, Batch.changes[run.id]
  return string.gmatch(changed and changed.fields[field] or Db.call('HGET', Keys.run .. run.id, field) or '', '%S+')
end

-- Where an event is in its run's list. The list is shorter than the trace if it was once lost.
function Records.event_index(run, number)
  return number - 1 - (run.events - Db.call('LLEN', Keys.events .. run.id))
end

function Records.is_ready(call)
  return call.status == 'queued' and not call.waiting_for
end

-- A failover can undo a turn or a decision. The one that is made in its place may have the same
-- call id and revision with other arguments, but never the same stamp.
function Records.stamp(call)
  return call.position .. (call.decision and ':' .. call.decision.at or '')
end

-- Whether the call is ready, and is still as it was when this worker read it.
function Records.is_as_read(call, args)
  return call and Records.is_ready(call) and (call.revision or 0) == args.revision
    and (not args.stamp or args.stamp == Records.stamp(call))
end

function Records.last_attempt(call)
  return call.attempts and call.attempts[#call.attempts]
end

return Records
