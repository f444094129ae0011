-- Out: for each model that has a breaker, up to a hundred: its name, the breaker, and how many runs wait

local Db = require('db')
local Keys = require('keys')

local MAX_MODELS = 100

return function()
  local rows, flat = {}, Db.call('HRANDFIELD', Keys.model_breakers, MAX_MODELS, 'WITHVALUES')
  for i = 1, #flat, 2 do
    table.insert(rows, { flat[i], flat[i + 1], Db.call('SCARD', Keys.model_waiting .. flat[i]) })
  end
  return rows
end
