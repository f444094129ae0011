-- How many of a queue's slots each tenant and customer holds, and who may take the last ones.
--
-- A running call is never interrupted, so a queue with four slots or more keeps a tenth of them
-- for customers who hold none. Low-priority work never takes those. Other work takes them only if
-- its customer has had the queue to themselves for ten minutes. `queue.in_reserve` counts the calls
-- that hold one of those slots.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local State = require('state')

local Shares = {}

local FEWEST_FOR_A_RESERVE = 4
local ALONE_AFTER = 600000
Shares.PROBE = 'toolrelay.probe' -- `doctor` is no customer. See PROBE in work.py.

-- A tenant and a customer, as one name. fair_queue.lua reads it back.
function Shares.user_of(run)
  local user = Batch.users[run]
  if not user then
    user = run.tenant .. ':' .. Records.customer_key(run)
    Batch.users[run] = user
  end
  return user
end

-- `holder` is a tenant or a user.
function Shares.held_by(queue, holder)
  local key = Keys.shares .. queue.name
  local unwritten = Batch.increments[key] and Batch.increments[key][holder] or 0
  return math.max((tonumber(Db.call('HGET', key, holder)) or 0) + unwritten, 0)
end

-- The queue remembers its `last_user` and when that was, and when anyone else last used it.
local function note_use(queue, call, user)
  State.save('queues', queue)
  if call.tool == Shares.PROBE then
    return
  elseif queue.last_user ~= user then
    queue.last_user, queue.others_used_at = user, queue.used_at
  end
  queue.used_at = Batch.now
end

function Shares.note_use(queue, call, run)
  note_use(queue, call, Shares.user_of(run))
end

-- Have fair_queue.lua put this user in their right place, before it next chooses.
-- One who was `served` goes behind the others who hold as many slots.
function Shares.note_change(queue, user, served)
  local changed = Batch.changed_users[queue.name] or {}
  Batch.changed_users[queue.name] = changed
  if changed[user] == nil then
    table.insert(changed, user)
  end
  changed[user] = changed[user] or served or false
end

-- How many slots are kept in reserve, and how many are free. A withdrawn build's are of no use to a new customer.
local function reserve_of(queue)
  local names, slots, free = queue.pools, 0, 0
  for i = 1, #names do
    local pool = State.pool(names[i])
    if pool and not (pool.standing == 'withdrawn' and names[2]) then
      slots, free = slots + pool.slots, free + pool.free
    end
  end
  return slots >= 10 and (slots - slots % 10) / 10 or slots >= FEWEST_FOR_A_RESERVE and 1 or 0, free
end

function Shares.only_reserve_is_free(queue)
  local reserve, free = reserve_of(queue)
  return reserve > 0 and free <= reserve
end

function Shares.reserve_is_in_use(queue)
  return (queue.in_reserve or 0) >= reserve_of(queue)
end

local function is_into_reserve(queue)
  local reserve, free = reserve_of(queue)
  return free < reserve and (queue.in_reserve or 0) < reserve
end

-- The call has just taken a slot, or freed one.
function Shares.count(call, change)
  local queue, run = State.queue(call.queue), Records.run_of(call)
  local user, key = Shares.user_of(run), Keys.shares .. queue.name
  local takes_reserve = change > 0 and is_into_reserve(queue)
  if takes_reserve or call.in_reserve then
    call.in_reserve, queue.in_reserve = takes_reserve or nil, math.max((queue.in_reserve or 0) + change, 0)
  end
  queue.held = math.max(queue.held + change, 0)
  Changes.tally(key, run.tenant, change)
  Changes.tally(key, user, change)
  note_use(queue, call, user)
  if next(queue.lanes) then
    Shares.note_change(queue, user, change > 0)
  end
end

-- The user who has the queue to themselves, if there is one.
function Shares.lone_user(queue)
  local user = queue.last_user
  return user and Batch.now - (queue.others_used_at or 0) >= ALONE_AFTER
    and Shares.held_by(queue, user) >= queue.held and user or nil
end

function Shares.may_take_a_slot(queue, run)
  if not Shares.only_reserve_is_free(queue) then
    return true
  end
  local user = Shares.user_of(run)
  return not run.priority and (Shares.lone_user(queue) == user or Shares.held_by(queue, user) == 0)
end

-- For when no call is under way.
function Shares.reset(name)
  local queue = State.queue(name)
  queue.held, queue.in_reserve = 0, nil
  State.save('queues', queue)
  Db.call('DEL', Keys.shares .. name)
end

return Shares
