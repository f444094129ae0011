-- Out: the names of the tools that have counters, the counters of every model,
--      ended runs by status, and six more figures

local Damage = require('damage')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')

return function()
  local models = {}
  for i, name in ipairs(Db.call('SMEMBERS', Keys.counted_models)) do
    models[i] = { name, Db.call('HGETALL', Keys.model_counts .. name) }
  end

  return {
    Db.call('SMEMBERS', Keys.counted_tools),
    models,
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
