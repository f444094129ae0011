-- Which worker gets a call. This is the only place that decides it.
--
-- A worker that is draining, silent or kept for suspects is in no pool's Keys.room, so it is never
-- a candidate. Any other reason to leave a worker out, or to prefer one, belongs here.

local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local Records = require('records')
local Slots = require('slots')
local State = require('state')

local Choice = {}

local NOBODY = {}

-- The workers that have failed this call or have not taken it up, as a set and as a number.
local function failed_it(call)
  if not (call.missed_by or call.attempts) then
    return NOBODY, 0
  end
  local names, count = {}, 0
  for name in pairs(call.missed_by or {}) do
    names[name], count = true, count + 1
  end
  for _, attempt in ipairs(call.attempts or {}) do
    if Records.FAILURES[attempt.outcome or ''] and not names[attempt.worker] then
      names[attempt.worker], count = true, count + 1
    end
  end
  return names, count
end

-- Of the workers that may take the call and have room: one that has not failed it, and then the
-- one with most room. With `even_if_full`, room is not required.
function Choice.worker(queue, call, even_if_full)
  local failed, failed_count = failed_it(call)
  local best, best_room
  for _, name in ipairs(Pools.for_call(queue, call)) do
    local pool = State.pool(name)
    local is_open = pool and (even_if_full or pool.open > 0)
    for _, candidate in ipairs(is_open and Db.call('ZRANGE', Keys.room .. name, 0, failed_count) or {}) do
      local worker = State.worker(candidate)
      local room = worker and Slots.room(worker)
      if not worker or worker.pool ~= name then
        Db.call('ZREM', Keys.room .. name, candidate)
      elseif (room > 0 or even_if_full) and (not best or (failed[best.name] and not failed[candidate])
          or (failed[best.name] == failed[candidate] and room > best_room)) then
        best, best_room = worker, room
      end
    end
  end
  return best
end

return Choice
