-- Whether Redis has room for more work.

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

function Memory.is_over(share)
  local limit, used = Memory.limit()
  return used > limit * share
end

return Memory
