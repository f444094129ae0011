-- In:  id
-- Out: the run's row, and its trace context

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

return function(args)
  if not Records.find_run(args) then
    return Replies.not_found('run')
  end
  return { Replies.run_row(args.id), Db.call('HGET', Keys.run .. args.id, 'trace') }
end
