-- What every script starts with. Times are milliseconds on Redis's clock.
-- uses: keys

-- These files are loaded once, and outlive each script. So all that a script may change is declared
-- here, and `begin` resets it: a script that failed half-way leaves nothing to the next.

-- One JSON object. Users' JSON stays text inside it: cjson would round large integers and turn
-- [] into {}. `args.lease` is always there.
local args
local now, now_us
local loaded -- runs and calls by id; see records.lua
local changes -- what is yet to be written, by run id; see changes.lua
local emitted -- every event of this script, with its run's id
local runs_became_ready
local counting -- the key of each tool's counters; see stats.lua

local function begin(encoded)
  args = cjson.decode(encoded)
  local clock = redis.call('TIME')
  now_us = clock[1] * 1e6 + clock[2]
  now = math.floor(now_us / 1000)
  loaded, changes, emitted, counting, runs_became_ready = {}, {}, {}, {}, false
end

local function set_deadline(kind, id, at)
  redis.call('ZADD', keys.deadlines, at, kind .. ':' .. id)
end

local function clear_deadline(kind, id)
  redis.call('ZREM', keys.deadlines, kind .. ':' .. id)
end

local function get_json(key)
  local stored = redis.call('GET', key)
  return stored and cjson.decode(stored) or nil
end

-- store.py raises these two replies as NotFound and Conflict.
local function not_found(what)
  return cjson.encode({ not_found = what })
end

local function conflict(why)
  return cjson.encode({ conflict = why })
end
