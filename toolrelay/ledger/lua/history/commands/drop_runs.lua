-- Take runs out of the outbox, and out of Redis if the archive has them as they are now.
-- One that is still needed here stays, and joins the outbox again when it changes.
-- In:  runs, each { id, the version that was read, whether it was copied };
--      key_life (how long a caller's idempotency key stays in Redis after that)
-- Out: how many of them it went through

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Purge = require('purge')
local Records = require('records')

local BUDGET = 500

-- Only a webhook that waits for its next attempt can do without its run: claim_webhooks.lua has it restored.
local function may_leave(run)
  return Changes.is_done(run) and run.pending == (run.webhooks or 0) and not run.sending
    and Db.call('EXISTS', Keys.tombstone .. run.id) == 0
end

return function(args)
  local budget = BUDGET
  Changes.flush()
  for i, read in ipairs(args.runs) do
    local id, version, copied = unpack(read)
    local run = Records.load_run(id)
    if run and run.ended_at and (run.version or 0) ~= version then
      Db.call('ZADD', Keys.outbox, Batch.now, id)
    elseif run and copied and may_leave(run) then
      budget = budget - Purge.run(id, 'archived', args.key_life)
    else
      Db.call('ZREM', Keys.outbox, id)
    end
    budget = budget - 1
    if budget <= 0 then
      return i
    end
  end
  return #args.runs
end
