-- What placement knows of each queue, pool and worker: small JSON objects in three hashes.
-- A batch reads each at most once, and writes those that changed when it ends.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local State = {}

local TURNS = 2 ^ 32

local function read(key, name)
  local known = Batch.states[key]
  local record = known and known[name]
  if record == nil then
    record = Db.decode(Db.call('HGET', key, name))
    record = record and record.name == name and record or false
    known = known or {}
    Batch.states[key], known[name] = known, record
  end
  return record or nil
end

local function write(key, name, record)
  Batch.states[key], Batch.changed_states[key] = Batch.states[key] or {}, Batch.changed_states[key] or {}
  Batch.saved[Batch.states[key][name] or false] = nil
  Batch.states[key][name], Batch.changed_states[key][name], Batch.saved[record] = record, true, true
end

-- For the records of builds and of failing tools, which have hashes of their own. Writing false deletes one.
State.read, State.write = read, write

-- { name, pools, lanes, epoch, held, turn, served, isolating } and the last users: see shares.lua.
function State.queue(name)
  local queue = read(Keys.queues, name)
  if not queue then
    queue = { name = name, pools = {}, lanes = {}, epoch = 0, held = 0, turn = 0 }
    Batch.states[Keys.queues][name] = queue
  end
  return queue
end

-- See pools.lua.
function State.pool(name)
  return read(Keys.pools, name)
end

-- See slots.lua.
function State.worker(name)
  return name and read(Keys.worker_states, name)
end

-- Whether this batch has read the worker's record.
function State.has_read_worker(name)
  return (Batch.states[Keys.worker_states] or {})[name] ~= nil
end

-- `kind` is 'queues', 'pools' or 'worker_states'.
function State.save(kind, record)
  if not Batch.saved[record] then
    write(Keys[kind], record.name, record)
  end
end

function State.delete(kind, name)
  write(Keys[kind], name, false)
end

function State.flush()
  for key, names in pairs(Batch.changed_states) do
    for name in pairs(names) do
      local record = Batch.states[key][name]
      if record then
        Db.postpone('HSET', key, name, cjson.encode(record))
      else
        Db.postpone('HDEL', key, name)
      end
    end
  end
  Batch.changed_states, Batch.saved = {}, {}
end

-- Every stored name of a kind.
function State.names(kind)
  State.flush()
  return Db.call('HKEYS', Keys[kind])
end

function State.next_turn(record)
  record.turn = (record.turn + 1) % TURNS
  return record.turn
end

-- A score that sorts by `count`, and then by `turn`.
function State.score(count, turn)
  return count * TURNS + turn
end

-- The count and the turn again.
function State.split_score(score)
  return math.floor(score / TURNS), score % TURNS
end

return State
