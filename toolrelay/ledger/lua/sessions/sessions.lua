-- State that lives on one worker between calls, such as a browser. This file has the record.
--
--   session_calls.lua   the order of a session's calls   hosting.lua         finding it a worker
--   session_timers.lua  idleness, room and losses        newcomers.lua       waiting for room
--
-- A call to a tool with a session has a ticket in `call.session`: { key, name, idle, per_worker,
-- parallel, asked }. `asked` is the position at which the model asked for it. The key is a digest of
-- the name and of whose session it is. Keys.session has the record for a key, with:
--
--   key, name, idle, parallel   as in the ticket
--   life        how long the record of a loss is kept
--   loss        { why, told_at, told }: why the last session under this key has gone, when a model
--               was first told so, and when each run was. A parallel session has none
--   review      its calls from this position on must be looked at: see session_timers.lua
--   has_waited  some of its calls are among the newcomers
--
-- and, while it has a place on a worker:
--
--   id, worker, tenant, customer, conversation_id
--   opened_at   when its first call was claimed
--   confirmed   its worker is known to have heard of it
--   stateless   its worker says that closing it would lose nothing
--   used_at, run_id   of its latest call

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local Sessions = {}

-- A session is closed for another's sake only after it has been idle for this long.
Sessions.QUIET = 60000
local RUNS_CHECKED = 10

local LOSSES = {
  worker_lost = 'its worker vanished',
  stopped = 'its worker was stopped',
  idle = 'it was not used for too long',
  evicted = 'it was idle, and another needed its place',
  erased = 'it was erased',
  moved = 'its worker does not have this tool',
  ended = 'its process or connection ended',
  forked = 'a fork does not inherit it',
  forgotten = 'it was closed long ago, or was opened in another conversation',
}

local function next_position()
  return Index.position_at(Index.take_positions(1))
end

-- A parallel session is a customer's. Any other belongs to one line of runs in a conversation.
local function key_of(run, kind)
  local owner = { kind.name, run.tenant, run.customer or false }
  if not kind.parallel then
    owner[4], owner[5] = run.conversation_id, run.parent_call_id and run.id or run.branch or false
  elseif not run.customer then
    owner[4] = run.scope or run.conversation_id
  end
  return string.sub(redis.sha1hex(cjson.encode(owner)), 1, 32)
end

-- `kind` is a tool's SessionPolicy, with `idle` in milliseconds.
function Sessions.ticket(run, kind, asked)
  return {
    key = key_of(run, kind),
    name = kind.name,
    idle = kind.idle,
    per_worker = kind.per_worker,
    parallel = kind.parallel or nil,
    asked = asked,
  }
end

-- A conversation's mark holds the id of the parallel session that its model relies on.
function Sessions.mark_of(key, conversation)
  return Keys.session_marks .. Records.digest(key .. conversation)
end

function Sessions.load(key)
  if Batch.sessions[key] == nil then
    local session = Db.get_json(Keys.session .. key)
    Batch.sessions[key] = session and session.key == key and session or false
  end
  return Batch.sessions[key] or nil
end

local function for_ticket(ticket, run)
  local session = Sessions.load(ticket.key) or { key = ticket.key, name = ticket.name, parallel = ticket.parallel }
  session.idle, session.life = session.idle or ticket.idle, session.life or run.retention
  Batch.sessions[ticket.key] = session
  return session
end

function Sessions.of(call)
  return for_ticket(call.session, Records.run_of(call))
end

-- Keys.session_calls has its calls that have not ended, in order.
function Sessions.count_calls(session)
  return Db.call('ZCARD', Keys.session_calls .. session.key)
end

function Sessions.save(session)
  local key = Keys.session .. session.key
  if session.worker or Sessions.count_calls(session) > 0 then
    Db.call('SET', key, cjson.encode(session))
    return Deadlines.hasten('session', session.key, Batch.now + math.max(math.min(session.idle, Sessions.QUIET), 1))
  end
  session.review, session.has_waited = nil, nil
  Deadlines.clear('session', session.key)
  if session.loss then
    Db.call('SET', key, cjson.encode(session), 'PX', session.life)
  else
    Db.call('DEL', key)
  end
end

-- Have the sweep look at each of its calls.
function Sessions.review(session)
  session.review, session.has_waited = '0', nil
  Deadlines.hasten('session', session.key, Batch.now)
  Sessions.save(session)
end

local function wake_newcomers(name)
  if Db.call('EXISTS', Keys.newcomer_lines .. name) == 1 then
    Deadlines.hasten('newcomers', name, Batch.now)
  end
end

function Sessions.note_use(session, call)
  if session.worker then
    session.used_at, session.run_id, session.idle = Batch.now, Records.run_of(call).id, call.session.idle
    local closable_at = Batch.now + (session.stateless and 0 or Sessions.QUIET)
    Db.call('ZADD', Keys.idle_sessions .. session.name, closable_at, session.key)
  end
  if session.stateless then
    wake_newcomers(session.name)
  end
  Sessions.save(session)
end

-- Give the call's session a place on this worker.
function Sessions.assign(call, worker)
  local session, run = Sessions.of(call), Records.run_of(call)
  session.id, session.worker = next_position(), worker.name
  session.tenant, session.customer = run.tenant, run.customer
  session.conversation_id = not (session.parallel and (run.customer or run.scope)) and run.conversation_id or nil
  Db.call('HSET', Keys.worker_sessions .. worker.name, session.key, session.id .. ' ' .. session.name)
  Db.call('HINCRBY', Keys.session_counts .. session.name, worker.name, 1)
  Db.call('ZADD', Keys.open_sessions, session.id, session.key)
  Sessions.note_use(session, call)
  if session.has_waited then
    Sessions.review(session)
  end
end

function Sessions.free_place(worker, key, name)
  local counts = Keys.session_counts .. name
  if Db.call('HDEL', Keys.worker_sessions .. worker, key) == 1 and Db.call('HINCRBY', counts, worker, -1) <= 0 then
    Db.call('HDEL', counts, worker)
  end
  Db.call('ZREM', Keys.open_sessions, key)
  Db.call('ZREM', Keys.idle_sessions .. name, key)
  wake_newcomers(name)
end

-- Its worker closes it when it next asks. `why` is one of LOSSES, or absent if no model need be told.
function Sessions.close(session, why)
  if not session.worker then
    return
  end
  Sessions.free_place(session.worker, session.key, session.name)
  if why and session.opened_at and not session.parallel then
    session.loss = { why = why, told = {} }
  end
  session.id, session.worker, session.tenant, session.customer, session.conversation_id = nil, nil, nil, nil, nil
  session.opened_at, session.confirmed, session.stateless, session.used_at, session.run_id = nil, nil, nil, nil, nil
  Sessions.review(session)
end

-- A session that was never opened keeps its place only for a call that is on its way there.
function Sessions.give_up_place(call)
  local session = Sessions.of(call)
  if not session.opened_at and (not session.parallel or Sessions.count_calls(session) <= 1) then
    Sessions.close(session)
  end
end

-- The sessions that have a place on a worker. A place whose record was lost is freed.
function Sessions.on_worker(name)
  local places, found = Db.call('HGETALL', Keys.worker_sessions .. name), {}
  for i = 1, #places, 2 do
    local session = Sessions.load(places[i])
    if session and session.worker == name then
      found[#found + 1] = session
    else
      Sessions.free_place(name, places[i], string.match(places[i + 1], ' (.*)$') or '')
    end
  end
  return found
end

function Sessions.close_all(worker, why)
  for _, session in ipairs(Sessions.on_worker(worker)) do
    Sessions.close(session, why)
  end
end

local function has_run_under_way(session)
  local facet = session.conversation_id and Index.conversation_facet(session.conversation_id)
    or Index.customer_facet(session.customer)
  local ids = { session.run_id }
  for _, member in ipairs(facet and Db.call('ZRANGE', Keys.run_index, '(' .. facet .. '}', '[' .. facet .. '|',
    'BYLEX', 'REV', 'LIMIT', 0, RUNS_CHECKED) or {}) do
    ids[#ids + 1] = select(2, Index.parse(member))
  end
  for _, id in ipairs(ids) do
    local run = Records.load_run(id)
    if run and not run.ended_at and key_of(run, session) == session.key then
      return true
    end
  end
  return false
end

-- Whether it has been idle for this long, and no model is about to use it.
function Sessions.is_quiet(session, duration)
  return Sessions.count_calls(session) == 0
    and (session.stateless or Batch.now >= session.used_at + duration and not has_run_under_way(session))
end

-- The run's messages show that its model has used this session. If the ledger knows of none, that is a loss.
function Sessions.expect(ticket, run)
  local session = for_ticket(ticket, run)
  if not (session.worker or session.loss) and Sessions.count_calls(session) == 0 then
    session.loss = { why = run.forked_from and 'forked' or 'forgotten', told = {} }
    Sessions.save(session)
  end
end

-- The outcome of a call that relies on state which has gone: it was asked for before its model was told.
function Sessions.loss_for(ticket, run)
  local loss = (Sessions.load(ticket.key) or {}).loss
  if not loss then
    return nil
  end
  local told_at = loss.told[run.id]
  if told_at and ticket.asked > told_at or loss.told_at and run.position > loss.told_at then
    return nil
  end
  local message = 'The session ' .. ticket.name .. ' has gone, because ' .. (LOSSES[loss.why] or LOSSES.ended)
    .. '. Whatever it held, such as an open page or a sign-in, is lost. This call was not run. '
    .. 'Your next call opens a new session, so first repeat the steps that set it up.'
  local status = loss.why == 'worker_lost' and 'failed' or 'tool_error'
  return { status = status, content = message, error = { type = 'session_lost', message = message } }
end

function Sessions.loss_of(call)
  return Sessions.loss_for(call.session, Records.run_of(call))
end

function Sessions.note_told(session, run)
  local loss, now = session.loss, next_position()
  loss.told_at, loss.told[run.id] = loss.told_at or now, now
end

return Sessions
