-- What every script starts with. Times are milliseconds on Redis's clock.
-- uses: keys

-- One JSON object. Users' JSON stays text inside it: cjson would round large integers and turn
-- [] into {}. `args.lease` is always there.
local args = cjson.decode(ARGV[1])

local clock = redis.call('TIME')
local now_us = clock[1] * 1e6 + clock[2]
local now = math.floor(now_us / 1000)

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
