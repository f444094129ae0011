-- Which stored formats these scripts may work on. migrations.py brings an older ledger up to date.

local Keys = require('keys')

local Format = {}

Format.CURRENT = 7

-- A ledger without a mark is empty, or was last used by a release that had yet to mark it.
function Format.stored()
  local stored = redis.pcall('GET', Keys.format)
  if type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE', 1, true) then
    error(stored) -- Such as an ACL that keeps this user from the keys.
  end
  return not stored and 1 or tonumber(stored)
end

-- Why no script may run now, in the words that scripts.py looks for; or nothing.
-- A later format that only adds to this one says so in `Keys.formats`, and then work goes on.
function Format.objection()
  local stored = Format.stored()
  if stored == Format.CURRENT then
    return nil
  elseif stored and stored < Format.CURRENT then
    return 'OLDFORMAT ' .. stored
  end
  local oldest = stored and tonumber(redis.pcall('HGET', Keys.formats, stored))
  if not oldest or oldest > Format.CURRENT then
    return 'NEWFORMAT ' .. (stored or 'unknown')
  end
end

return Format
