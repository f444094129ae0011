-- In:  id (of a run), files (ids)
-- Out: the record of each that is the run's own, and nothing for any other

local Db = require('db')
local Keys = require('keys')

return function(args)
  local fields = {}
  for i, id in ipairs(args.files) do
    fields[i] = 'file:' .. id
  end
  return Db.call('HMGET', Keys.run .. args.id, unpack(fields))
end
