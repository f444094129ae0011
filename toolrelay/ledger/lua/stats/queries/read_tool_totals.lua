-- In:  tools
-- Out: the counters of each

local Db = require('db')
local Keys = require('keys')

return function(args)
  local rows = {}
  for i, tool in ipairs(args.tools) do
    rows[i] = Db.call('HGETALL', Keys.tool_counts .. tool)
  end
  return rows
end
