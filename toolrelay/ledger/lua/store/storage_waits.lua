-- The runs and calls that are parked until the store or the database is back. Each kind of storage
-- has a line, ordered by the earliest time for another try. An orchestrator ends those waits once
-- that storage answers it, so nothing is tried in vain during an outage.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local StorageWaits = {}

local FIRST_PAUSE = 250
local MAX_PAUSE_LEASES = 3

-- `record` is a run or a call. The pause grows, since one value or one worker may be at fault.
function StorageWaits.join(record, kind)
  local pause = math.min(FIRST_PAUSE * 2 ^ (record.storage_waits or 0), MAX_PAUSE_LEASES * Batch.lease)
  record.storage_kind, record.storage_waits = kind, (record.storage_waits or 0) + 1
  Db.call('ZADD', Keys.storage_line .. kind, Batch.now + pause, record.id)
end

function StorageWaits.leave(record)
  Db.call('ZREM', Keys.storage_line .. record.storage_kind, record.id)
  record.storage_kind = nil
end

-- The ids of those that may try again.
function StorageWaits.due(kind, limit)
  return Db.call('ZRANGE', Keys.storage_line .. kind, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, limit)
end

return StorageWaits
