-- The runs that wait to be copied to the archive. engine/archiver.py copies them.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')

local Outbox = {}

local BACKFILL_BATCH = 1000

-- For a run with nothing under way, each time that it is written.
function Outbox.add(run)
  run.version = (run.version or 0) + 1
  if Db.call('HEXISTS', Keys.storage, 'database') == 1 then
    Db.call('ZADD', Keys.outbox, 'NX', Batch.now, run.id)
  end
end

-- Add the runs that ended before there was a database. `after` is a member of the index.
function Outbox.backfill(after)
  local members = Db.call('ZRANGE', Keys.run_index, '(' .. after, '(all}', 'BYLEX', 'LIMIT', 0, BACKFILL_BATCH)
  for _, member in ipairs(members) do
    Db.call('ZADD', Keys.outbox, 'NX', Batch.now, (select(2, Index.parse(member))) or '')
  end
  if members[BACKFILL_BATCH] then
    Deadlines.set('backfill', members[BACKFILL_BATCH], Batch.now)
  end
end

return Outbox
