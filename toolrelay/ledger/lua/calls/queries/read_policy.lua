-- For a worker whose version of a tool is not the call's.
-- In:  id
-- Out: a list that holds the options that the call was made under

local Db = require('db')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local call, run = Records.load_call(args.id)
  return { call and Db.call('HGET', Keys.run .. run.id, 'policy:' .. call.tool .. '@' .. call.version) or false }
end
