-- Fair order for whatever waits: calls for a limit, and runs for a step or a model.
--
-- Each such place has a sorted set `all` of its waiters, oldest first, which counts them. Beside it,
-- each customer has a line for each priority. Tenants take turns, and so do a tenant's customers.
-- Whoever is served, or has just begun to wait, goes to the back. Nothing here scans the customers.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Lines = {}

local LOW_EVERY = 10

local function next_turn()
  Batch.turn = Batch.turn + 1
  return Batch.turn
end

local function first_of(key)
  return Db.call('ZRANGE', key, 0, 0)[1]
end

local function place_of(all)
  return string.sub(redis.sha1hex(all), 1, 12)
end

-- The names of the run's group of lines, and of its customer within that.
local function path_of(place, run)
  return place .. ':' .. run.tenant .. ':' .. (run.priority or 'normal'), Records.customer_key(run)
end

-- `rank` orders a line. `since` orders `all`, and is the same by default.
function Lines.add(all, run, id, rank, since)
  local place = place_of(all)
  local group, customer = path_of(place, run)
  Db.postpone('ZADD', all, since or rank, id)
  local has_turn = Db.postpone('ZADD', Keys.line .. group .. ':' .. customer, rank, id)
  if not has_turn and Db.call('ZADD', Keys.line_customers .. group, 'NX', next_turn(), customer) == 1 then
    Db.call('ZADD', Keys.line_tenants .. place, 'NX', next_turn(), run.tenant)
  end
end

-- After a waiter has left: drop the customer and the tenant if they have no other.
local function tidy(place, tenant, group, customer)
  if Db.call('EXISTS', Keys.line .. group .. ':' .. customer) == 1 then
    return
  end
  Db.call('ZREM', Keys.line_customers .. group, customer)
  local groups = Keys.line_customers .. place .. ':' .. tenant
  if Db.call('EXISTS', groups .. ':normal', groups .. ':low') == 0 then
    Db.call('ZREM', Keys.line_tenants .. place, tenant)
    Db.call('HDEL', Keys.line_passed .. place, tenant)
  end
end

function Lines.remove(all, run, id)
  if Db.call('ZREM', all, id) == 1 then
    local place = place_of(all)
    local group, customer = path_of(place, run)
    Db.call('ZREM', Keys.line .. group .. ':' .. customer, id)
    tidy(place, run.tenant, group, customer)
  end
end

-- The group that is to be served next, and its first customer.
local function choose(place, tenant)
  local normal, low = place .. ':' .. tenant .. ':normal', place .. ':' .. tenant .. ':low'
  local first_normal, first_low = first_of(Keys.line_customers .. normal), first_of(Keys.line_customers .. low)
  local low_is_due = first_normal and first_low
    and Db.call('HINCRBY', Keys.line_passed .. place, tenant, 1) % LOW_EVERY == 0
  if first_normal and not low_is_due then
    return normal, first_normal
  end
  return low, first_low or ''
end

-- A waiter from before there were lines is in `all` alone, and so is one whose line was damaged.
local function stray(all, place)
  local id = first_of(all)
  local run = id and Records.load_run(Records.split_id(id) or id)
  if run then
    local group, customer = path_of(place, run)
    local line = Keys.line .. group .. ':' .. customer
    return not (Db.call('ZSCORE', line, id) and Db.call('ZSCORE', Keys.line_customers .. group, customer)
      and Db.call('ZSCORE', Keys.line_tenants .. place, run.tenant)) and id
  end
  return id
end

-- Gives the next waiter, each id followed by its rank. If one line holds them all, it gives up to `most`.
local function take_in_turn(all, place, most)
  local tenant = first_of(Keys.line_tenants .. place)
  if not tenant then
    return nil
  end
  local group, customer = choose(place, tenant)
  local line = Keys.line .. group .. ':' .. customer
  local is_alone = most > 1 and Db.call('ZCARD', line) == Db.call('ZCARD', all)
  local popped = Db.call('ZPOPMIN', line, is_alone and most or 1)
  Db.call('ZADD', Keys.line_customers .. group, next_turn(), customer)
  Db.call('ZADD', Keys.line_tenants .. place, next_turn(), tenant)
  tidy(place, tenant, group, customer)
  return popped
end

-- Take up to `count` waiters out, in turn. One of them may be damaged, so the caller checks each.
function Lines.take(all, count)
  local taken = {}
  if count < 1 or Db.call('EXISTS', all) == 0 then
    return taken
  end
  local place = place_of(all)
  for _ = 1, 2 * count do
    local id = (#taken == 0 or Db.call('EXISTS', Keys.line_tenants .. place) == 0) and stray(all, place)
    local popped = id and { id } or take_in_turn(all, place, #taken == 0 and count or 1)
    for i = 1, popped and #popped or 0, 2 do
      if Db.call('ZREM', all, popped[i]) == 1 then
        taken[#taken + 1] = popped[i]
      end
    end
    if not popped or #taken == count then
      break
    end
  end
  return taken
end

return Lines
