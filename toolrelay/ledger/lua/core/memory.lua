-- Whether Redis has room for more work.

local Memory = {}

function Memory.is_over(share)
  local info = redis.pcall('INFO', 'memory') -- An ACL may forbid it.
  local limit = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)'))
  return limit and limit > 0 and string.match(info, 'used_memory:(%d+)') + 0 > limit * share
end

return Memory
