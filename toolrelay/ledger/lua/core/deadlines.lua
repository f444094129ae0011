-- Every timer is a member `KIND:ID` of one sorted set. timers.lua says what each kind does.

local Db = require('db')
local Keys = require('keys')

local Deadlines = {}

function Deadlines.set(kind, id, at)
  Db.postpone('ZADD', Keys.deadlines, at, kind .. ':' .. id)
end

-- Leaves the deadline as it is if there is one.
function Deadlines.ensure(kind, id, at)
  Db.call('ZADD', Keys.deadlines, 'NX', at, kind .. ':' .. id)
end

-- Leaves the deadline as it is if there is an earlier one.
function Deadlines.hasten(kind, id, at)
  Db.call('ZADD', Keys.deadlines, 'LT', at, kind .. ':' .. id)
end

function Deadlines.get(kind, id)
  return tonumber(Db.call('ZSCORE', Keys.deadlines, kind .. ':' .. id))
end

function Deadlines.clear(kind, id)
  Db.postpone('ZREM', Keys.deadlines, kind .. ':' .. id)
end

return Deadlines
