-- In:  id, of a run
-- Out: a row of one column: the secrets that its tools are given, as JSON, if it has any

local Db = require('db')
local Family = require('family')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local run = Records.load_run(args.id)
  return { run and Db.call('HGET', Keys.run .. Family.top(run).id, 'secrets') or false }
end
