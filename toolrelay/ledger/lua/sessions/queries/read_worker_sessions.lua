-- In:  worker
-- Out: the ids of the sessions that it should have

local Db = require('db')
local Keys = require('keys')

return function(args)
  local ids = {}
  for i, place in ipairs(Db.call('HVALS', Keys.worker_sessions .. args.worker)) do
    ids[i] = string.match(place, '^%S*')
  end
  return ids
end
