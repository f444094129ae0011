-- Out: the start of the oldest minute whose attempts Redis has counts of, in seconds, or nothing

local Db = require('db')
local Keys = require('keys')

return function()
  local first = Db.call('ZRANGE', Keys.attempt_minutes, 0, 0)[1]
  return first and tonumber(string.match(first, '^%d+')) or false
end
