-- In:  tool
-- Out: the starts of its oldest minutes that have ended, in seconds; and its counters at the start
--      of each, and at the end of the last

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local BATCH = 30

return function(args)
  local found = Db.call('ZRANGE', Keys.by_minute .. args.tool, 0, BATCH, 'WITHSCORES')
  local starts, levels = {}, {}
  for i = 1, #found, 2 do
    local start = math.floor(found[i + 1] / 60) * 60
    levels[#levels + 1] = found[i]
    if #starts == BATCH or start + 60 > Batch.now / 1000 then
      return { starts, levels }
    end
    starts[#starts + 1] = start
  end
  levels[#levels + 1] = cjson.encode(Db.call('HGETALL', Keys.tool_counts .. args.tool))
  return { starts, levels }
end
