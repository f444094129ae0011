-- Find the run with this name. A withdrawal may overtake its request, so failing that, leave word.
-- In:  name, ttl
-- Out: { id } of the run, if it has been named

local Db = require('db')
local Keys = require('keys')

return function(args)
  local id = Db.call('SET', Keys.request_name .. args.name, '', 'NX', 'GET', 'PX', args.ttl)
  return cjson.encode({ id = id ~= '' and id or nil })
end
