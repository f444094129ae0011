-- The calls of a batch that its worker has gathered. Each has the batch's token in `batch`.
--
-- One of them holds the slot, and one the permit. Whichever leaves first hands those to the last member,
-- so they are held until all have left. Keys.members has the members in order, those that have started last.

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Members = {}

local STARTED = 1e6
local CUT_OFF = { lost = true, timed_out = true }

function Members.add(call, token, place)
  call.batch = token
  Db.postpone('ZADD', Keys.members .. token, place, call.id)
  Changes.save_call(call)
end

function Members.list(token)
  return Db.call('ZRANGE', Keys.members .. token, 0, -1)
end

function Members.start(call, attempt)
  attempt.batch = call.batch
  Db.call('ZINCRBY', Keys.members .. call.batch, STARTED, call.id)
end

-- The last member other than this call, if there is one.
function Members.heir(call)
  local key = Keys.members .. call.batch
  while true do
    local last = Db.call('ZRANGE', key, 0, 1, 'REV')
    local id = last[last[1] == call.id and 2 or 1]
    local heir = id and Records.load_call(id)
    if not id or heir and heir.batch == call.batch then
      return heir
    end
    Db.call('ZREM', key, id)
  end
end

-- Likewise, but only one that is running.
function Members.running_heir(call)
  local heir = Members.heir(call)
  return heir and heir.status == 'running' and heir or nil
end

-- Gives the member that is to have the slot, if this call has held it.
function Members.remove(call)
  local heir = not call.shares_slot and Members.heir(call)
  Db.call('ZREM', Keys.members .. call.batch, call.id)
  call.batch = nil
  return heir
end

-- When the first attempt of a batch ends, all have started. Gives their number, that one time.
function Members.measure(call)
  if Records.last_attempt(call).batch_size then
    return nil
  end
  local attempts = {}
  for _, id in ipairs(Db.call('ZRANGE', Keys.members .. call.batch, STARTED, '+inf', 'BYSCORE')) do
    local member = Records.load_call(id)
    if member and member.batch == call.batch and member.attempts and not Records.last_attempt(member).batch_size then
      attempts[#attempts + 1] = Records.last_attempt(member)
      Changes.save_call(member)
    end
  end
  for place, attempt in ipairs(attempts) do
    attempt.batch_size, attempt.batch_place = #attempts, place
  end
  return attempts[1] and #attempts
end

-- An attempt's part of its batch's time, in whole milliseconds that add up.
function Members.share_of(attempt, elapsed)
  local each = elapsed / attempt.batch_size
  return math.floor(each * attempt.batch_place) - math.floor(each * (attempt.batch_place - 1))
end

-- Any one input may have hung the function or crashed it. So the attempt is not held against this call,
-- and its next batch is half as large.
function Members.halve_if_cut_off(call, attempt)
  if CUT_OFF[attempt.outcome] and attempt.batch_size > 1 and not attempt.drained and call.max_batch then
    attempt.among_others, call.max_batch = true, math.ceil(attempt.batch_size / 2)
  end
end

-- Fine enough that a call's part of the largest batch is within 0.1%.
Members.PARTS_OF_A_SLOT = 2 ^ 20

-- A call that is ready or running needs only its part of a slot. Keys.batched has the rest.
function Members.count_demand(call, change)
  local whole = Members.PARTS_OF_A_SLOT
  Changes.tally(Keys.batched, call.queue, change * (whole - math.floor(whole / call.max_batch)))
end

return Members
