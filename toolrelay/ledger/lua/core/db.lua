-- Every command to Redis goes through here. Redis cannot undo the first half of a script, so a
-- script must reach its end even if one of its keys is damaged.

local Batch = require('batch')
local Damage = require('damage')
local Keys = require('keys')

local Db = {}

local WEEK = 7 * 86400000
local MAX_WORDS = 1000 -- Lua's `unpack` fails past about 8,000.

-- Keep a damaged key for a week under another name, for whoever looks into the cause.
function Db.set_aside(key)
  if Db.call('EXISTS', key) == 1 then
    redis.call('RENAME', key, Keys.set_aside .. key)
    redis.call('PEXPIRE', Keys.set_aside .. key, WEEK)
  end
end

local function try_again(why, command, key, ...)
  if string.find(why, 'WRONGTYPE', 1, true) then
    if not Batch.writes then
      return redis.pcall(command, Keys.nothing, ...)
    end
    Damage.report(key, 'The key held the wrong type of value, and was renamed to ' .. Keys.set_aside .. key .. '.')
    Db.set_aside(key)
  elseif command == 'HINCRBY' and string.find(why, 'not an integer', 1, true) then
    Damage.report(key, 'The counter ' .. (...) .. ' was not a number, and starts again from zero.')
    redis.call('HDEL', key, (...))
  end
  return redis.pcall(command, key, ...)
end

local function send_postponed(key)
  local words = Batch.postponed[key]
  Batch.postponed[key] = nil
  Db.call(unpack(words))
end

-- Like `redis.call`, but a key of the wrong type is reported and then treated as missing.
function Db.call(command, key, ...)
  if Batch.postponed[key] then
    send_postponed(key)
  elseif Batch.answers[key] then
    Batch.answers[key] = nil
  end
  local reply = redis.pcall(command, key, ...)
  if type(reply) == 'table' and reply.err then
    reply = try_again(reply.err, command, key, ...)
    if type(reply) == 'table' and reply.err then
      error(reply.err, 2)
    end
  end
  return reply
end

-- For a read that every call of a batch makes alike, such as whether its tool is paused. Redis is
-- asked again only after another command has named this key first. Do not change the reply.
function Db.ask_once(command, key, ...)
  local known = not Batch.postponed[key] and Batch.answers[key]
  if not known or known[1] ~= command or known[2] ~= (...) then
    known = { command, (...), Db.call(command, key, ...) }
    Batch.answers[key] = known
  end
  return known[3]
end

-- For a write that takes any number of values, and whose reply is not needed. It is joined with
-- those like it, and sent before the next other command that names this key first, or by `Db.flush`.
-- True if it was joined to an earlier one.
function Db.postpone(command, key, first, second)
  local words = Batch.postponed[key]
  if words and (words[1] ~= command or words[MAX_WORDS]) then
    send_postponed(key)
    words = nil
  end
  if words then
    local count = #words
    words[count + 1], words[count + 2] = first, second
  else
    Batch.postponed[key] = { command, key, first, second }
  end
  return words ~= nil
end

function Db.flush()
  for key in pairs(Batch.postponed) do
    local ok, why = pcall(send_postponed, key)
    if not ok then
      Damage.report(key, tostring(why))
    end
  end
end

-- The object that this text holds, or nothing.
function Db.decode(text)
  local ok, value = pcall(cjson.decode, text)
  return ok and type(value) == 'table' and value or nil
end

-- The object under a key, or nothing. If the key holds something else, a second value says so.
function Db.get_json(key)
  local stored = redis.pcall('GET', key)
  local value = stored and Db.decode(stored)
  if stored and not value then
    Damage.report(key, 'The key does not hold a JSON object.')
    return nil, true
  end
  return value or nil
end

return Db
