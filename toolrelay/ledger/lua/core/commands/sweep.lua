-- Serve the deadlines that have passed. This is the only script that revokes a lease.
-- Out: { events, next_in, runs_ready, damaged }

local Batch = require('batch')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local FairQueue = require('fair_queue')
local Gaps = require('gaps')
local Keys = require('keys')
local Placement = require('placement')
local Records = require('records')
local Repair = require('repair')
local Replies = require('replies')
local State = require('state')
local Timers = require('timers')

local BUDGET = 200

-- These deadlines pass because somebody did not reach Redis.
local NEEDS_REDIS = { call = true, linger = true, run = true, worker = true }

-- After a gap in sweeps Redis was probably away, and nobody could renew, so all get one more lease.
-- Gives the time until which leases are safe, and whether the work of every tenth of a lease is due.
local function note_sweep()
  local last = Db.call('HMGET', Keys.sweep, 'at', 'safe_until')
  local since_last, safe_until = Batch.now - (tonumber(last[1]) or Batch.now), tonumber(last[2]) or 0
  if since_last > Batch.lease / 3 then
    safe_until = Batch.now + Batch.lease
    Gaps.note(Batch.now - since_last)
  end
  local tick = not tonumber(last[1]) or since_last >= Batch.lease / 10 or since_last < 0
  if tick then
    Db.call('HSET', Keys.sweep, 'at', Batch.now, 'safe_until', safe_until)
  end
  return safe_until, tick
end

local function needs_redis(kind, id)
  local call = kind == 'call' and Records.load_call(id)
  return NEEDS_REDIS[kind] and (not call or call.status == 'running' or Records.is_ready(call))
end

-- Gives how much work it was. A deadline that fails is tried again later, and holds up no other.
local function serve(kind, id)
  local emitted_before = #Batch.emitted
  Deadlines.clear(kind, id)
  local ok, work = pcall(Timers[kind], id)
  if not ok then
    Damage.report(id, tostring(work))
    Deadlines.ensure(kind, id, Batch.now + Batch.lease)
  end
  return (ok and work or 0) + #Batch.emitted - emitted_before
end

local function find_strays(queue)
  local ok, why = pcall(Placement.find_strays, queue)
  if not ok then
    Damage.report(Keys.ready .. queue, tostring(why))
  end
end

return function()
  Batch.emitted = {}
  local safe_until, tick = note_sweep()
  local budget = BUDGET

  -- One at a time: serving one deadline may move or clear the next.
  local first = Db.call('ZRANGE', Keys.deadlines, 0, 0, 'WITHSCORES')
  while first[1] and tonumber(first[2]) <= Batch.now and budget > 0 do
    local kind, id = string.match(first[1], '^([^:]+):(.*)$')
    if not Timers[kind or ''] then
      Damage.report(Keys.deadlines, 'It held a deadline of no known kind, which was dropped.')
      Db.call('ZREM', Keys.deadlines, first[1])
    elseif Batch.now < safe_until and needs_redis(kind, id) then
      Deadlines.set(kind, id, safe_until)
    else
      budget = budget - serve(kind, id)
    end
    budget = budget - 1
    first = Db.call('ZRANGE', Keys.deadlines, 0, 0, 'WITHSCORES')
  end

  local damaged, is_checking = Damage.count(), tick and Batch.now >= safe_until
  for _, queue in ipairs(State.names('queues')) do
    Batch.to_fill[queue] = true -- Time alone can open a queue's reserved slots.
    FairQueue.load_owners(State.queue(queue))
    if is_checking then
      find_strays(queue)
    end
  end
  if is_checking and damaged > 0 then
    Repair.counts()
  end
  local has_more = Placement.fill()

  return Replies.json({
    events = Batch.emitted,
    next_in = has_more and 0 or first[1] and math.min(math.max(first[2] - Batch.now, 0), Batch.lease),
    runs_ready = Db.call('EXISTS', Keys.ready_runs) + Db.call('EXISTS', Keys.ready_endings) > 0,
    damaged = damaged,
  })
end
