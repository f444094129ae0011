-- A worker cannot get a call's arguments or files, because storage is down.
-- In:  id, kind (of storage)

local Limits = require('limits')
local Records = require('records')
local Replies = require('replies')
local Waiting = require('waiting')

return function(args)
  local call = Records.load_call(args.id)
  if call and Records.is_ready(call) then
    Waiting.park_for_storage(call, args.kind)
    Limits.pass_place_on(call)
  end
  return Replies.json({})
end
