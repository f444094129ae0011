-- The store or the database answers again, so some of those that wait for it become ready.
-- In:  kind
-- Out: { more }

local Db = require('db')
local Keys = require('keys')
local ModelWaits = require('model_waits')
local Records = require('records')
local Replies = require('replies')
local StorageWaits = require('storage_waits')
local Waiting = require('waiting')

local AT_ONCE = 200

return function(args)
  local ids = StorageWaits.due(args.kind, AT_ONCE)
  for _, id in ipairs(ids) do
    Db.call('ZREM', Keys.storage_line .. args.kind, id)
    local call = Records.load_call(id)
    local run = not call and Records.load_run(id)
    if call and call.waiting_for == 'storage' then
      Waiting.enqueue(call, call.queued_at)
    elseif run and run.waiting_for == 'storage' then
      ModelWaits.wake(run)
    end
  end
  return Replies.json({ more = #ids == AT_ONCE })
end
