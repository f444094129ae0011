-- The calls that could join a batch: those of one version of a tool and one tenant.
--
-- One call is placed like any other, and `leads`. Its worker then gathers the rest into that slot, with
-- commands/gather_batch.lua. Until then Keys.candidates has them, oldest first within each kind of wait:
--
--   follower   it could have had a slot, and waits for a leader that has room instead
--   held       it waits in its limit's line
--   in_lane    it waits for a slot
--
-- Keys.open_batch has the latest `leader`, and its `room` for followers.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Records = require('records')

local Candidates = {}

local SPAN = 1e13 -- More than any time in milliseconds.
local FIRST_SCORE = { follower = 0, held = SPAN, in_lane = 2 * SPAN }

local function name_of(call)
  return call.tool .. '@' .. call.version .. ':' .. call.max_batch .. ':' .. Records.run_of(call).tenant
end

local function range_of(kind)
  return string.format('%.0f', FIRST_SCORE[kind]), string.format('(%.0f', FIRST_SCORE[kind] + SPAN)
end

-- A limit keeps a place for this call, which will do for a whole batch.
function Candidates.has_place(call)
  return call.released or call.has_shared_place
end

-- A suspect runs alone, and a call with a place leads.
local function may_join(call)
  return not (call.group or Candidates.has_place(call))
end

function Candidates.add(call, kind)
  if may_join(call) then
    Db.call('ZADD', Keys.candidates .. name_of(call), FIRST_SCORE[kind] + call.created_at, call.id)
  end
end

function Candidates.count(leader, kind)
  return Db.call('ZCOUNT', Keys.candidates .. name_of(leader), range_of(kind))
end

function Candidates.list(leader, kind, most)
  local from, to = range_of(kind)
  return Db.call('ZRANGE', Keys.candidates .. name_of(leader), from, to, 'BYSCORE', 'LIMIT', 0, most)
end

function Candidates.discard(leader, id)
  Db.call('ZREM', Keys.candidates .. name_of(leader), id)
end

-- The call is about to get a slot on this worker. True if it follows a leader instead.
function Candidates.follow_or_lead(call, worker)
  local open = Keys.open_batch .. name_of(call)
  Changes.save_call(call)
  if worker.ejected and worker.ejected[call.tool] then -- A probe runs alone.
    return false
  elseif may_join(call) and (tonumber(Db.call('HGET', open, 'room')) or 0) > 0 then
    Db.call('HINCRBY', open, 'room', -1)
    Candidates.add(call, 'follower')
    Deadlines.set('call', call.id, math.min(Batch.now + Batch.lease, call.queued_at + call.queue_timeout))
    return true
  end
  Candidates.discard(call, call.id)
  call.leads = true
  -- Another version of the tool may take no batches.
  if Db.call('SISMEMBER', Keys.pool_tools .. worker.pool, call.tool .. '@' .. call.version) == 1 then
    Db.call('HSET', open, 'leader', call.id, 'room', call.max_batch - 1)
    Candidates.keep_open(call)
  end
  return false
end

function Candidates.keep_open(leader)
  Db.call('PEXPIRE', Keys.open_batch .. name_of(leader), Batch.lease)
end

-- The leader takes no more. The sweep places again as many followers as it has `turned_away`.
function Candidates.close(leader, turned_away)
  local open = Keys.open_batch .. name_of(leader)
  leader.leads = nil
  if Db.call('HGET', open, 'leader') == leader.id then
    Db.call('DEL', open)
  end
  for _, id in ipairs(turned_away > 0 and Candidates.list(leader, 'follower', turned_away) or {}) do
    local follower = Records.load_call(id)
    if follower and Records.is_ready(follower) and not follower.placed_on then
      Deadlines.set('call', id, Batch.now)
    end
  end
end

-- The call no longer waits where it did.
function Candidates.remove(call)
  Candidates.discard(call, call.id)
  if call.leads then
    Candidates.close(call, call.max_batch - 1)
  end
end

return Candidates
