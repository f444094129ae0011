-- What a fork or a continuation takes from a run, apart from its transcript.
-- In:  id, tenant
-- Out: its state, context, webhook's URL and the files that it was given

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

return function(args)
  if not Records.find_run(args) then
    return Replies.not_found('run')
  end
  return Db.call('HMGET', Keys.run .. args.id, 'state', 'context', 'webhook_url', 'files')
end
