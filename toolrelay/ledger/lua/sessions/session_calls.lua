-- A call's way through its session. Unless the session is parallel, only its first call that has not
-- ended goes towards a worker, and the others are parked behind that one.

local Batch = require('batch')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Sessions = require('sessions')
local Waiting = require('waiting')

local SessionCalls = {}

local NO_CONVERSATION = 'This tool keeps state for each conversation, and the request names none. Send '
  .. 'conversation_id, or the header X-Toolrelay-Conversation-Id. Nothing was done.'

-- For a call that is being asked for. Gives its ticket, and the outcome if it must be refused.
-- `used_before` says that the run's messages have an earlier call in such a session.
function SessionCalls.ask(run, kind, position, used_before)
  if run.scope and not (kind.parallel or run.parent_call_id) then
    local error = { type = 'missing_conversation', message = NO_CONVERSATION }
    return nil, { status = 'tool_error', content = NO_CONVERSATION, error = error }
  end
  local ticket = Sessions.ticket(run, kind, position)
  if used_before then
    Sessions.expect(ticket, run)
  end
  return ticket, Sessions.loss_for(ticket, run)
end

-- The first call of the session that has not ended. One whose record was lost is passed over.
function SessionCalls.first(session)
  local line = Keys.session_calls .. session.key
  while true do
    local id = Db.call('ZRANGE', line, 0, 0)[1]
    local call = id and Records.load_call(id)
    if not id or call and call.session and not call.ended_at then
      return call
    end
    Db.call('ZREM', line, id)
  end
end

function SessionCalls.go_on(session)
  local call = SessionCalls.first(session)
  if call and call.waiting_for == 'session' then
    Limits.dispatch(call)
  end
end

-- Send a call that has a ticket on its way, behind those that its session already has.
function SessionCalls.begin(call)
  local session = Sessions.of(call)
  Db.call('ZADD', Keys.session_calls .. session.key, Index.position_at(Index.take_positions(1)), call.id)
  Sessions.note_use(session, call)
  if session.parallel or SessionCalls.first(session) == call then
    Limits.dispatch(call)
  else
    Waiting.park(call, 'session')
  end
end

local function mark_of(call)
  local run = Records.run_of(call)
  return Sessions.mark_of(call.session.key, run.scope or run.conversation_id)
end

function SessionCalls.may_claim(call, worker)
  return Sessions.of(call).worker == worker and not Sessions.loss_of(call)
end

-- The call is being claimed. Gives what its worker must know: see SessionGrant in work.py.
function SessionCalls.start(call)
  local session = Sessions.of(call)
  local seen = session.parallel and Db.call('GET', mark_of(call))
  session.opened_at = session.opened_at or Batch.now
  Sessions.note_use(session, call)
  return { id = session.id, is_new = not session.confirmed or nil, restarted = seen and seen ~= session.id or nil }
end

-- An attempt has ended. `state` is what its worker says of the session: see `Outcome.session`.
function SessionCalls.note_attempt(call, attempt, state)
  local session = Sessions.of(call)
  local is_current = session.id == attempt.session.id
  if session.parallel and not attempt.harmless and state ~= 'stateless' and (is_current or not session.id) then
    Db.call('SET', mark_of(call), attempt.session.id, 'PX', Records.run_of(call).retention)
  end
  if not is_current then
    return
  elseif state == 'gone' then
    Sessions.close(session, 'ended')
  elseif state == 'unopened' and (not session.parallel or Sessions.count_calls(session) == 1) then
    Sessions.close(session) -- Another worker may be able to open it.
  else
    session.confirmed = session.confirmed or not attempt.harmless or nil
    session.stateless = session.parallel and state == 'stateless' or nil
    Sessions.note_use(session, call)
  end
end

-- The call has ended.
function SessionCalls.leave(call)
  local session = Sessions.of(call)
  local is_awaited = not (call.background or call.detached) -- Or its model may be asking for more meanwhile.
  if session.loss and is_awaited and call.error and call.error.type == 'session_lost' then
    Sessions.note_told(session, Records.run_of(call))
  end
  Db.call('ZREM', Keys.session_calls .. session.key, call.id)
  if not session.opened_at and Sessions.count_calls(session) == 0 then
    Sessions.close(session)
  end
  Sessions.note_use(session, call)
  if not session.parallel then
    SessionCalls.go_on(session)
  end
end

return SessionCalls
