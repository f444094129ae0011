-- The stored format. These scripts work on one format only. upgrade.py brings an older ledger to it.

local Keys = require('keys')

local Format = {}

Format.CURRENT = 7

-- False for a ledger that has no mark yet, and nil if its mark is not a number.
function Format.stored()
  local stored = redis.pcall('GET', Keys.format)
  if type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE', 1, true) then
    error(stored) -- Such as an ACL that keeps this user from the keys.
  end
  return stored and tonumber(stored)
end

-- The earlier format that some of the data is still in, if any.
function Format.earlier(stored)
  return tonumber(redis.pcall('GET', Keys.migrating_from)) or (stored and stored < Format.CURRENT and stored)
end

-- Why no script of this kind may run now, in the words that scripts.py looks for; or nothing.
-- The first command marks an empty ledger.
function Format.objection(kind)
  local stored = Format.stored()
  if stored == nil or (stored and stored > Format.CURRENT) then
    return 'NEWFORMAT ' .. (stored or 'unknown')
  elseif kind == 'startup' or kind == 'migrations' then
    return nil
  end
  local earlier = Format.earlier(stored)
  if earlier then
    return 'OLDFORMAT ' .. earlier
  elseif not stored and kind == 'commands' then
    redis.pcall('SET', Keys.format, Format.CURRENT)
  end
end

return Format
