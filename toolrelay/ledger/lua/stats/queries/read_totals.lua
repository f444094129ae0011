-- Out: the counters of every tool and model, ended runs by status, and six more figures

local Damage = require('damage')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')

return function()
  local function counters(names, prefix)
    local rows = {}
    for i, name in ipairs(Db.call('SMEMBERS', names)) do
      rows[i] = { name, Db.call('HGETALL', prefix .. name) }
    end
    return rows
  end

  return {
    counters(Keys.counted_tools, Keys.tool_counts),
    counters(Keys.counted_models, Keys.model_counts),
    Db.call('HGETALL', Keys.run_counts),
    {
      Index.count(Keys.run_index, 'open'),
      Index.count(Keys.call_index, 'open'),
      Index.count(Keys.call_index, 'status:awaiting_approval'),
      Index.count(Keys.call_index, 'status:awaiting_input'),
      Index.count(Keys.call_index, 'doubt'),
      Damage.count(),
    },
  }
end
