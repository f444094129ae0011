-- In:  id
-- Out: its fields, and how many runs it has erased so far

local Db = require('db')
local Keys = require('keys')

return function(args)
  return { Db.call('HGETALL', Keys.erasure .. args.id), Db.call('SCARD', Keys.erasing .. 'done:' .. args.id) }
end
