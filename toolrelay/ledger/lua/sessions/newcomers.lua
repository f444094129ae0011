-- The calls whose sessions find no room on any worker. They are ready, so they count in `demand`,
-- but they wait in lines of their own and hold up no other call. session_timers.lua serves them.
--
-- There is a line for each kind of session and each lane. Keys.newcomer_lines names a kind's lines.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local FairQueue = require('fair_queue')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')
local Sessions = require('sessions')

local Newcomers = {}

local MARK = '+'

function Newcomers.is_waiting(call)
  return call.lane ~= nil and string.sub(call.lane, 1, 1) == MARK
end

function Newcomers.lane_for(queue, call)
  return MARK .. queue.name .. ' ' .. FairQueue.lane_for(queue, call) .. ' ' .. call.session.name
end

function Newcomers.add(queue, call)
  local session = Sessions.of(call)
  call.lane, session.has_waited = Newcomers.lane_for(queue, call), true
  Changes.save_call(call)
  Sessions.save(session)
  Lines.add(Keys.newcomers .. call.lane, Records.run_of(call), call.id, call.position)
  if Db.call('SADD', Keys.newcomer_lines .. session.name, call.lane) == 1 then
    Deadlines.set('newcomers', session.name, Batch.now)
  end
  if call.released or call.has_customer_slot then -- The open sessions may need its place under a limit.
    Deadlines.set('newcomer', call.id, Batch.now)
  end
end

function Newcomers.remove(call)
  Lines.remove(Keys.newcomers .. call.lane, Records.run_of(call), call.id)
  call.lane = nil
end

-- False where damage has cut the call off from its line.
function Newcomers.has(_, call)
  return Db.call('ZSCORE', Keys.newcomers .. call.lane, call.id)
    and Db.call('SISMEMBER', Keys.newcomer_lines .. call.session.name, call.lane) == 1
end

return Newcomers
