-- A pool is the workers that serve the same queues with the same tools. A fleet has few, so a call
-- finds the workers that may take it by looking at its queue's pools, and never at each worker.
--
-- A pool is { name, queues, turn } and four totals, which slots.lua keeps: `workers`, the `slots`
-- of those that take calls, how many of those slots are `free`, and how many workers are `open`
-- for a call now.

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
  Batch.to_fill[queue.name] = true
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

-- The names of the pools that have the call's version of its tool, or if none has, any version.
function Pools.for_call(queue, call)
  local version = call.tool .. '@' .. call.version
  local question = queue.name .. ' ' .. Text.json(queue.epoch) .. ' ' .. version
  if not Batch.pools_for[question] then
    local same, other = {}, {}
    for _, name in ipairs(queue.pools) do
      local has = Db.call('SMISMEMBER', Keys.pool_tools .. name, version, call.tool)
      same[#same + 1], other[#other + 1] = has[1] == 1 and name or nil, has[2] == 1 and name or nil
    end
    Batch.pools_for[question] = same[1] and same or other
  end
  return Batch.pools_for[question]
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
