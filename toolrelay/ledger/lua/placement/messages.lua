-- Each worker's own Celery queue: a list of messages that say "look at this call".

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Envelope = require('envelope')
local Keys = require('keys')
local Records = require('records')
local Slots = require('slots')

local Messages = {}

local MAX_READ = 1000

-- The same as worker_queue in work.py.
local function queue_of(worker_name)
  return worker_name .. '.dq2'
end

-- It saves the worker a round trip. Secrets never go into a message, so their runs do without.
local function inline_assignment(call)
  local run, key = Records.run_of(call), select(2, Records.split_id(call.id))
  if not call.can_inline or run.secrets or run.attached then
    return nil
  end
  local changed = Changes.of(run)
  local arguments = changed.fields['arguments:' .. key] or Records.get_field(call, 'arguments')
  changed.shared = changed.shared or changed.fields.context and { changed.fields.context, changed.fields.trace }
    or Db.call('HMGET', Keys.run .. run.id, 'context', 'trace') -- Once for all the calls of a turn.
  local context, trace = changed.shared[1], changed.shared[2]
  return arguments and context
    and Envelope.assignment(call, run, { arguments = arguments, context = context, trace = trace or nil })
end

-- Give a ready call one of this worker's slots, and tell the worker.
function Messages.send(call, worker)
  local queue = queue_of(worker.name)
  Slots.hold(call, worker)
  Db.postpone('LPUSH', Keys.messages .. queue, Envelope.wrap(queue, call.id, inline_assignment(call)))
  call.can_inline = nil
  Changes.save_call(call)
  Deadlines.set('call', call.id, math.min(Batch.now + worker.take_up, call.queued_at + call.queue_timeout))
end

-- Delete a worker's queue. Gives the ids of the calls whose messages it had not taken, as a set, and how many.
function Messages.take_back(worker_name)
  local list, unread = Keys.messages .. queue_of(worker_name), {}
  local messages = Db.call('LRANGE', list, 0, MAX_READ - 1)
  for _, message in ipairs(messages) do
    unread[Envelope.call_id(message) or ''] = true
  end
  Db.call('UNLINK', list)
  return unread, #messages
end

-- Delete a placed call's message, which may hold its arguments.
function Messages.withdraw(call)
  local list = Keys.messages .. queue_of(call.placed_on)
  for _, message in ipairs(Db.call('LRANGE', list, 0, MAX_READ - 1)) do
    if Envelope.call_id(message) == call.id then
      Db.call('LREM', list, 1, message)
    end
  end
end

return Messages
