-- A worker cannot start a call that was placed on it. The call's queue_timeout keeps running.
-- In:  id, worker

local Recall = require('recall')
local Records = require('records')
local Replies = require('replies')
local Sessions = require('sessions')
local State = require('state')

return function(args)
  local call = Records.load_call(args.id)
  if call and Records.is_ready(call) and call.placed_on == args.worker then
    -- The ledger no longer knows a draining worker's tools, and would send the call back until it exits.
    if call.session and Sessions.of(call).worker == args.worker and (State.worker(args.worker) or {}).draining then
      Sessions.close(Sessions.of(call), 'stopped')
    end
    Recall.call(call)
  end
  return Replies.json({})
end
