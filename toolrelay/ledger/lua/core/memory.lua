-- Whether Redis has room for more work.

local Batch = require('batch')

local Memory = {}

-- Gives its limit in bytes, and what it uses.
function Memory.limit()
  local info = redis.pcall('INFO', 'memory') -- An ACL may forbid it.
  local limit = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)'))
  if not limit or limit == 0 then
    return math.huge, 0
  end
  return limit, tonumber(string.match(info, 'used_memory:(%d+)'))
end

-- A batch writes its runs when it ends, so one look serves them all.
function Memory.is_over(share)
  if not Batch.memory_share then
    local limit, used = Memory.limit()
    Batch.memory_share = used / limit
  end
  return Batch.memory_share > share
end

return Memory
