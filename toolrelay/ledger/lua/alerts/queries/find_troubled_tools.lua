-- One step through the tools that have counters.
-- In:  cursor, seconds, statuses
-- Out: the next cursor, and each tool that has counted anything within `seconds`, with how many of
--      its calls have ever ended in one of those statuses

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local fields, rows = { 'at' }, {}
  for i, status in ipairs(args.statuses) do
    fields[i + 1] = 'status:' .. status
  end
  local step = Db.call('SSCAN', Keys.counted_tools, args.cursor, 'COUNT', 200)
  for _, tool in ipairs(step[2]) do
    local counts, sum = Db.call('HMGET', Keys.tool_counts .. tool, unpack(fields)), 0
    for i = 2, #fields do
      sum = sum + (tonumber(counts[i]) or 0)
    end
    if sum > 0 and (tonumber(counts[1]) or 0) >= Batch.now / 1000 - args.seconds then
      rows[#rows + 1] = { tool, sum }
    end
  end
  return { step[1], rows }
end
