-- What the sweep does for sessions: it closes idle ones, makes room for newcomers, and sees to the
-- calls of a session that has gained or lost its worker.

local Batch = require('batch')
local Changes = require('changes')
local Choice = require('choice')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Limits = require('limits')
local Lines = require('lines')
local Newcomers = require('newcomers')
local Records = require('records')
local SessionCalls = require('session_calls')
local Sessions = require('sessions')
local Settle = require('settle')
local State = require('state')
local Waiting = require('waiting')

local SessionTimers = {}

local AT_ONCE = 50
local LOOK_AGAIN = 1000
-- A call that waits for one of these has started, and needs its session no more.
local HANDED_ON = { completion = true, input = true }

local function review_call(call)
  local loss = call.status ~= 'running' and not HANDED_ON[call.waiting_for] and Sessions.loss_of(call)
  if loss then
    Settle.call(call, loss)
  elseif Records.is_ready(call) and (not call.placed_on or call.placed_on ~= Sessions.of(call).worker) then
    Waiting.enqueue(call, call.queued_at)
  end
end

local function review(session)
  local page = Db.call('ZRANGE', Keys.session_calls .. session.key, '(' .. session.review, '+inf', 'BYSCORE',
    'LIMIT', 0, AT_ONCE, 'WITHSCORES')
  local calls = {}
  for i = 1, #page, 2 do
    calls[#calls + 1] = Records.load_call(page[i])
  end
  session.review = page[2 * AT_ONCE]
  for _, call in ipairs(calls) do
    if call.session and not call.ended_at then
      review_call(call)
    end
  end
  return #calls
end

-- A session is idle while its calls only wait for a person or a job.
local function is_in_use(session)
  for _, id in ipairs(Db.call('ZRANGE', Keys.session_calls .. session.key, 0, AT_ONCE - 1)) do
    local call = Records.load_call(id)
    local reason = call and call.waiting_for
    if call and not (HANDED_ON[reason] or reason == 'approval' or reason == 'session') then
      return true
    end
  end
  return false
end

function SessionTimers.session(key)
  local session = Sessions.load(key)
  if not session then
    return
  end
  local work = session.review and review(session)
  SessionCalls.go_on(session)
  local idle_at = session.worker and session.used_at + session.idle
  if idle_at and idle_at > Batch.now then
    Deadlines.hasten('session', key, idle_at)
  elseif idle_at and not is_in_use(session) then
    Sessions.close(session, 'idle')
  end
  if session.review then
    Deadlines.hasten('session', key, Batch.now)
  end
  Sessions.save(session)
  return work
end

-- Close a quiet session on a worker that could take this call. True if there was one.
local function make_room(queue, call)
  local idle = Keys.idle_sessions .. call.session.name
  for _, key in ipairs(Db.call('ZRANGE', idle, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, AT_ONCE)) do
    local session = Sessions.load(key)
    if not (session and session.worker) then
      Db.call('ZREM', idle, key)
    elseif Sessions.is_quiet(session, Sessions.QUIET)
      and Choice.may_host(queue, call, State.worker(session.worker)) then
      Sessions.close(session, 'evicted')
      return true
    else
      Db.call('ZADD', idle, Batch.now + 5 * LOOK_AGAIN, key)
    end
  end
  return false
end

local function needs_room(queue, call)
  return not (Sessions.of(call).worker or Sessions.loss_of(call)) and Newcomers.lane_for(queue, call) == call.lane
end

-- Let one call out of the line. False if none can go.
local function serve(lane)
  local line = Keys.newcomers .. lane
  local id = Db.call('ZRANGE', line, 0, 0)[1]
  local call = id and Records.load_call(id)
  if not (call and call.lane == lane) then
    return id and Db.call('ZREM', line, id)
  end
  local queue = State.queue(call.queue)
  if needs_room(queue, call) then -- The oldest stands for them all, since the same workers can take them.
    if not Choice.host(queue, call) then
      return make_room(queue, call)
    end
    call = Records.load_call(Lines.take(line, 1)[1] or '')
    if not (call and call.lane == lane) then
      return true
    end
    local worker = needs_room(queue, call) and Choice.host(queue, call)
    if worker then
      Sessions.assign(call, worker)
    end
  end
  if Sessions.loss_of(call) then
    review_call(call)
  else
    Waiting.enqueue(call, call.queued_at)
  end
  return true
end

function SessionTimers.newcomers(name)
  local lines, work = Keys.newcomer_lines .. name, 0
  for _, lane in ipairs(Db.call('SMEMBERS', lines)) do
    while work < AT_ONCE and serve(lane) do
      work = work + 1
    end
    if Db.call('EXISTS', Keys.newcomers .. lane) == 0 then
      Db.call('SREM', lines, lane)
    end
  end
  if Db.call('EXISTS', lines) == 1 then
    Deadlines.set('newcomers', name, Batch.now + (work < AT_ONCE and LOOK_AGAIN or 0))
  end
  return work
end

function SessionTimers.newcomer(id)
  local call = Records.load_call(id)
  if call and Newcomers.is_waiting(call) then
    Limits.pass_place_on(call)
    Changes.save_call(call)
  end
end

return SessionTimers
