-- The runs that wait to be copied to the archive. engine/archiver.py copies them.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local Outbox = {}

local RECOPY_PAUSE = 20000

local function has_news(run, changed_calls)
  for _, call in pairs(changed_calls) do
    if call.ended_at then
      return true
    end
  end
  return run.retained or not run.version
end

-- For a run that has ended, each time that it is written. A background call's progress and a
-- webhook's retries may come every second, so they alone do not have it copied again at once.
function Outbox.add(run, changed_calls)
  Db.call('ZADD', Keys.outbox, 'LT', Batch.now + (has_news(run, changed_calls) and 0 or RECOPY_PAUSE), run.id)
  run.version = (run.version or 0) + 1
end

return Outbox
