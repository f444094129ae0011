-- A pool is the workers that serve the same queues with the same tools. A fleet has few, so a call
-- finds the workers that may take it by looking at its queue's pools, and never at each worker.
--
-- A pool is { name, queues, turn } and four totals, which slots.lua keeps: `workers`, the `slots`
-- of those that take calls, how many of those slots are `free`, and how many workers are `open`
-- for a call now. Its workers run one `build`, and are set aside for the same `ejected` tools: see
-- builds.lua and ejection.lua.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local State = require('state')
local Text = require('text')

local Pools = {}

-- What a lane holds was sorted by the pools of its time, so any pool must look at it again.
local function note_change(queue)
  queue.epoch = queue.epoch + 1
  for lane in pairs(queue.lanes) do
    queue.lanes[lane] = true
  end
  State.save('queues', queue)
  Batch.to_fill[queue.name], Batch.pools_changed = true, true
end

-- The pool may now take other calls than before.
function Pools.note_change(pool)
  for _, name in ipairs(pool.queues) do
    note_change(State.queue(name))
  end
end

local function position_in(queue, name)
  for i, other in ipairs(queue.pools) do
    if other == name then
      return i
    end
  end
end

function Pools.join_queues(pool)
  for _, name in ipairs(pool.queues) do
    local queue = State.queue(name)
    if not position_in(queue, pool.name) then
      table.insert(queue.pools, pool.name)
      note_change(queue)
    end
  end
end

function Pools.reset_totals(pool)
  pool.workers, pool.slots, pool.free, pool.open = 0, 0, 0, 0
  State.save('pools', pool)
end

-- `tools` has each tool as `TOOL@VERSION`.
function Pools.ensure(name, queues, tools)
  local pool = State.pool(name)
  if not pool then
    pool = { name = name, queues = queues, turn = 0 }
    Pools.reset_totals(pool)
  end
  if Db.call('EXISTS', Keys.pool_tools .. name) == 0 then
    for _, tool in ipairs(tools) do
      Db.postpone('SADD', Keys.pool_tools .. name, tool, string.match(tool, '^(.*)@'))
    end
  end
  Pools.join_queues(pool)
end

-- Make sure of a pool like this one, apart from these fields. False clears one.
function Pools.copy(from, name, fields)
  if State.pool(name) then
    return
  end
  local pool = cjson.decode(cjson.encode(from))
  for field, value in pairs(fields) do
    pool[field] = value or nil
  end
  pool.name = name
  Pools.reset_totals(pool)
  Db.call('COPY', Keys.pool_tools .. from.name, Keys.pool_tools .. name, 'REPLACE')
  Pools.join_queues(pool)
end

function Pools.drop_if_empty(pool)
  if pool.workers > 0 then
    return
  end
  for _, name in ipairs(pool.queues) do
    local queue = State.queue(name)
    local position = position_in(queue, pool.name)
    if position then
      table.remove(queue.pools, position)
      note_change(queue)
    end
  end
  Db.call('UNLINK', Keys.pool_tools .. pool.name)
  Db.call('UNLINK', Keys.room .. pool.name)
  State.delete('pools', pool.name)
end

function Pools.is_left_out(pool, tool)
  return pool and (pool.standing == 'withdrawn' or pool.ejected and pool.ejected[tool]) or false
end

-- The names of the pools that have the call's version of its tool, or if none has, any version.
-- Those that are withdrawn or ejected count only if no other has the tool.
function Pools.for_call(queue, call)
  local version = call.tool .. '@' .. call.version
  local question = queue.name .. ' ' .. Text.json(queue.epoch) .. ' ' .. version
  if not Batch.pools_for[question] then
    local best, best_rank = {}, 4
    for _, name in ipairs(queue.pools) do
      local has = Db.call('SMISMEMBER', Keys.pool_tools .. name, version, call.tool)
      local rank = (has[1] == 1 and 1 or has[2] == 1 and 2 or 5)
        + (Pools.is_left_out(State.pool(name), call.tool) and 2 or 0)
      if rank < best_rank then
        best, best_rank = {}, rank
      end
      best[#best + 1] = rank == best_rank and name or nil
    end
    Batch.pools_for[question] = best
  end
  return Batch.pools_for[question]
end

-- How many of the queue's workers have any version of a tool, ejected or not. A withdrawn build's do not count.
function Pools.workers_with(queue, tool)
  local count = 0
  for _, name in ipairs(queue.pools) do
    local pool = State.pool(name)
    if pool and pool.standing ~= 'withdrawn' then
      count = count + pool.workers * Db.call('SISMEMBER', Keys.pool_tools .. name, tool)
    end
  end
  return count
end

-- The sum of one of their totals.
function Pools.total(names, field)
  local sum = 0
  for i = 1, #names do
    local pool = State.pool(names[i])
    sum = sum + (pool and pool[field] or 0)
  end
  return sum
end

return Pools
