-- For a worker that is about to start a sub-agent.
-- In:  id (of a run)
-- Out: its plan, and the files that it was given

local Db = require('db')
local Keys = require('keys')

return function(args)
  return { Db.call('HGET', Keys.transcript .. args.id, 'plan'), Db.call('HGET', Keys.run .. args.id, 'files') }
end
