-- In:  names (of shared limits)
-- Out: for each, when its pause ends, or nothing

local SharedLimits = require('shared_limits')

return function(args)
  local ends = {}
  for i, name in ipairs(args.names) do
    ends[i] = SharedLimits.paused_until(name) or false
  end
  return ends
end
