-- What placement does for a call that has a session. The session gets its worker when its first
-- call has its turn for a slot, and all its calls then go there.

local Choice = require('choice')
local Db = require('db')
local Keys = require('keys')
local Newcomers = require('newcomers')
local Probes = require('probes')
local Sessions = require('sessions')
local State = require('state')

local Hosting = {}

local function has_tool(worker, call)
  local pool = State.pool(worker.pool)
  for _, queue in ipairs(pool and pool.queues or {}) do
    if queue == call.queue then
      return Db.call('SISMEMBER', Keys.pool_tools .. pool.name, call.tool) == 1
    end
  end
  return false
end

-- A session that holds no state need not stay on a worker that is ejected or withdrawn.
local function should_move(session, worker, call)
  return (session.stateless or not session.opened_at) and Choice.is_left_out(worker.name, call)
    and Sessions.count_calls(session) <= 1 and not Choice.may_host(State.queue(call.queue), call, worker)
end

-- The call has become ready.
function Hosting.check(call)
  local session = Sessions.of(call)
  local worker = State.worker(session.worker)
  call.group = nil -- It cannot be moved to a worker that is kept for suspects.
  if Sessions.loss_of(call) then
    Sessions.review(session)
  elseif session.worker and not (worker and (worker.draining or has_tool(worker, call))) then
    Sessions.close(session, worker and 'moved' or 'worker_lost')
  elseif worker and (worker.draining and not session.opened_at or should_move(session, worker, call)) then
    Sessions.close(session)
  elseif worker and call.missed_by and call.missed_by[worker.name] then
    Sessions.give_up_place(call)
  end
end

-- It is the call's turn for a slot. False if its session has no worker, and cannot be given one now.
function Hosting.find(queue, call)
  if Sessions.loss_of(call) then
    return false
  elseif Sessions.of(call).worker then
    return true
  end
  local is_first = Db.call('EXISTS', Keys.newcomers .. Newcomers.lane_for(queue, call)) == 0
  local worker = queue.probes and Probes.worker_for(queue, call) or is_first and Choice.host(queue, call)
  if worker then
    Sessions.assign(call, worker)
  end
  return worker and true or false
end

return Hosting
