-- Taking calls back from a worker that has not started them, and placing them again.

local Batch = require('batch')
local Catalog = require('catalog')
local Db = require('db')
local Isolation = require('isolation')
local Keys = require('keys')
local Messages = require('messages')
local Records = require('records')
local Sessions = require('sessions')
local Settle = require('settle')
local Slots = require('slots')
local State = require('state')
local Waiting = require('waiting')

local Recall = {}

local MAX_CRASHES = 5
-- A worker whose last heartbeat is older than this share of its `take_up` has missed one.
local OVERDUE = 0.8

-- `vanished` says that the worker took the call's message, and has not been heard from since.
local function place_again(call, vanished)
  call.missed_by = call.missed_by or {}
  call.missed_by[call.placed_on] = true
  if vanished and not Isolation.blame(call) and call.crashes > MAX_CRASHES then
    -- Most likely its validation or approval hook kills each worker that looks at it.
    return Settle.call(call, Settle.verdict('lost', 'never_claimed', 'Workers took this call and vanished before '
      .. 'starting it, again and again. It was not run.'))
  end
  Waiting.enqueue(call, call.queued_at)
end

local function placed_on(name, id)
  local call = Records.load_call(id)
  return call and Records.is_ready(call) and call.placed_on == name and call or nil
end

-- Its worker gets nothing more until its next heartbeat.
function Recall.call(call, vanished)
  local worker = State.worker(call.placed_on)
  if worker then
    Slots.change(worker, { silent = true })
  end
  place_again(call, vanished)
end

-- The call's worker has not taken it up in time. Those that wait behind it on that worker go too.
-- Gives how many messages it took back.
function Recall.overdue(call)
  local name, worker = call.placed_on, State.worker(call.placed_on)
  local unread, count = Messages.take_back(name)
  -- One that was taken up has had no renewal for a lease. The worker may be another of the same name.
  local is_gone = call.taken_up or not worker or Batch.now - worker.seen > worker.take_up * OVERDUE
  Recall.call(call, is_gone and not unread[call.id])
  for id in pairs(unread) do
    local other = id ~= call.id and placed_on(name, id)
    if other then
      place_again(other)
    end
  end
  return count
end

-- Place again every call that a worker has not taken up, and delete its queue. Gives how many there were.
function Recall.untaken(name, vanished)
  local unread, untaken = Messages.take_back(name), Slots.untaken(name)
  for _, id in ipairs(untaken) do
    local call = placed_on(name, id)
    if call then
      place_again(call, vanished and not unread[id])
    end
  end
  return #untaken
end

-- Place again the calls that an ejected or withdrawn worker has not taken up: those of one tool, or all.
function Recall.unclaimed(worker, tool)
  for _, id in ipairs(Slots.untaken(worker.name)) do
    local call = placed_on(worker.name, id)
    if call and not call.session and (tool or call.tool) == call.tool then
      Messages.withdraw(call)
      Waiting.enqueue(call, call.queued_at)
    end
  end
end

-- Forget a worker that is leaving or has `vanished`, and its queue. Its running calls keep their leases.
-- Gives how many calls it took back.
function Recall.drop_worker(name, vanished)
  local worker = State.worker(name)
  Sessions.close_all(name, vanished and 'worker_lost' or 'stopped')
  if worker then
    if vanished then
      Isolation.note_crash(worker)
    end
    Slots.remove_worker(worker)
  end
  local count = Recall.untaken(name, vanished)
  Db.call('UNLINK', Keys.slots .. name)
  Catalog.drop_worker(name)
  return count
end

return Recall
