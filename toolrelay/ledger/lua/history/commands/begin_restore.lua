-- In:  id, token (for if there is none yet)
-- Out: a list that holds the token

local Db = require('db')
local Keys = require('keys')
local Restoring = require('restoring')

return function(args)
  local key = Keys.restore_token .. args.id
  return { Db.call('SET', key, args.token, 'NX', 'GET', 'PX', Restoring.TIME_LIMIT) or args.token }
end
