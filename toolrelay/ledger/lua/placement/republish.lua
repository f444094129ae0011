-- Finding calls whose message is gone: a worker popped it and died, or someone deleted it.
-- Messages leave a list in the order of their numbers. So a ready call whose number has been below
-- that of the list's head for a whole lease has no message, and a mere backlog never looks so.

local Batch = require('batch')
local Db = require('db')
local Envelope = require('envelope')
local Keys = require('keys')
local Records = require('records')
local Settle = require('settle')
local Waiting = require('waiting')

local Republish = {}

local REPUBLISH_BATCH = 200
local MAX_REPUBLISHED = 5

-- The highest number that stood at the head of the list a lease ago or earlier.
local function old_head(queue, last_number)
  local heads = Keys.heads .. queue
  local oldest = Db.call('LINDEX', Keys.messages .. queue, -1)
  local head = not oldest and last_number + 1 or Envelope.number(oldest)
  if head then
    Db.call('ZADD', heads, 'NX', Batch.now, head)
  end

  local seen, highest = Db.call('ZRANGE', heads, '-inf', Batch.now - Batch.lease, 'BYSCORE'), 0
  for _, number in ipairs(seen) do
    highest = math.max(highest, tonumber(number) or 0)
  end
  for _, number in ipairs(seen) do
    if (tonumber(number) or 0) < highest then
      Db.call('ZREM', heads, number)
    end
  end
  return highest
end

local function republish_call(call)
  call.republished = (call.republished or 0) + 1
  if call.republished <= MAX_REPUBLISHED then
    return Waiting.enqueue(call, call.queued_at)
  end
  -- Most likely its validation or approval hook kills each worker that looks at it.
  Settle.call(call, Settle.verdict('lost', 'never_claimed', 'Workers took this call and vanished before '
    .. 'starting it, again and again. It was not run.'))
end

function Republish.queue(queue, last_number)
  local ready, below = Keys.ready .. queue, '(' .. old_head(queue, last_number)
  for _, id in ipairs(Db.call('ZRANGE', ready, '-inf', below, 'BYSCORE', 'LIMIT', 0, REPUBLISH_BATCH)) do
    local call = Records.load_call(id)
    if call and Records.is_ready(call) then
      republish_call(call)
    else
      Db.call('ZREM', ready, id)
    end
  end
  -- What is left is for calls that ended while the queue had no worker.
  if Db.call('EXISTS', ready) == 0 then
    Db.call('UNLINK', Keys.messages .. queue)
  end
end

return Republish
