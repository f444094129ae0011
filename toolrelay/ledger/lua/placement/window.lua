-- Celery's list is first in, first out, so it is kept short: about half of the queue's slots.
-- Any further ready call waits in its customer's line, and gets its message when the list has room.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Envelope = require('envelope')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')

local Window = {}

local WITHOUT_WORKERS = 16
local MAX_SEARCHED = 1000
-- A call that a limit has let go has a place kept for it, so it goes ahead of its customer's others.
local HEAD_START = 1e15

-- No worker can take a message during a batch, so the list is measured once.
local function room(queue)
  if not Batch.room[queue] then
    local slots = tonumber(Db.call('HGET', Keys.slots, queue))
    local size = slots and math.max(math.ceil(slots / 2), 2) or WITHOUT_WORKERS
    Batch.room[queue] = size - Db.call('LLEN', Keys.messages .. queue)
  end
  return Batch.room[queue]
end

-- It saves the worker a round trip. Secrets never go into a message, so their runs do without.
local function inline_assignment(call)
  local run, key = Records.run_of(call), select(2, Records.split_id(call.id))
  local changed = Changes.of(run)
  local arguments = changed.fields['arguments:' .. key] or Records.get_field(call, 'arguments')
  changed.shared = changed.shared or changed.fields.context and { changed.fields.context, changed.fields.trace }
    or Db.call('HMGET', Keys.run .. run.id, 'context', 'trace') -- Once for all the calls of a turn.
  local context, trace = changed.shared[1], changed.shared[2]
  return arguments and context
    and Envelope.assignment(call, run, { arguments = arguments, context = context, trace = trace or nil })
end

function Window.publish(call)
  local number = Db.call('HINCRBY', Keys.queues, call.queue, 1)
  local run = Records.run_of(call)
  local inline = call.small and not (run.secrets or run.attached) and inline_assignment(call)
  Db.postpone('ZADD', Keys.ready .. call.queue, number, call.id)
  Db.postpone('LPUSH', Keys.messages .. call.queue, Envelope.wrap(call.queue, number, call.id, inline))
  Batch.room[call.queue] = Batch.room[call.queue] and Batch.room[call.queue] - 1
  call.small, call.lined = nil, nil
  Changes.save_call(call)
end

function Window.join(call)
  local lined = Keys.lined .. call.queue
  if Db.call('EXISTS', lined) == 0 and room(call.queue) > 0 then
    return Window.publish(call)
  end
  call.lined = true
  local rank = call.position - ((call.released or call.released_own) and HEAD_START or 0)
  Lines.add(lined, Records.run_of(call), call.id, rank, call.queued_at)
  Batch.windows[call.queue] = true
end

function Window.leave(call)
  if call.lined then
    call.lined = nil
    Lines.remove(Keys.lined .. call.queue, Records.run_of(call), call.id)
  else
    Db.postpone('ZREM', Keys.ready .. call.queue, call.id)
    Batch.windows[call.queue] = true
  end
end

-- Give messages to as many calls as there is room for, and to at most `most`.
function Window.fill(queue, most)
  local lined = Keys.lined .. queue
  for _, id in ipairs(Db.call('EXISTS', lined) == 1 and Lines.take(lined, math.min(room(queue), most)) or {}) do
    local call = Records.load_call(id)
    if call and call.lined and Records.is_ready(call) then
      Window.publish(call)
    end
  end
end

-- Delete a call's message, which may hold its arguments.
function Window.withdraw(call)
  local list = Keys.messages .. call.queue
  for _, message in ipairs(Db.call('LRANGE', list, 0, MAX_SEARCHED - 1)) do
    if string.find(message, '"correlation_id":"' .. call.id .. '"', 1, true) then
      Db.call('LREM', list, 1, message)
    end
  end
end

return Window
