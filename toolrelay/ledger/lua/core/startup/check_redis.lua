-- A write that changes nothing, to show that Redis would take one now.
-- Out: { channels }, false where this Redis user may not publish or subscribe

local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')

return function()
  Db.call('SET', Keys.nothing, '', 'XX')
  local channel = Keys.events_signal .. 'run'
  return Replies.json({
    channels = redis.acl_check_cmd('PUBLISH', channel, '') and redis.acl_check_cmd('SUBSCRIBE', channel),
  })
end
