-- Out: the tools that have counts of a past minute for the archive

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Stats = require('stats')

return function()
  local tools = {}
  for _, tool in ipairs(Db.call('SMEMBERS', Keys.counted_tools)) do
    tools[#tools + 1] = Stats.first_open_minute(tool) + 60 <= Batch.now / 1000 and tool or nil
  end
  return tools
end
