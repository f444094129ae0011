-- Work that a worker's script cannot finish, because it needs a run that only the archive has.
-- An orchestrator takes each request, reads the archive, and passes what it found to a script.
-- `Keys.archive_requests` has their names by when each is due, and a hash has their details.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local ArchiveRequests = {}

-- `details` has `kind`, and `call_id`, the archived call that is needed. See history/requests.py.
function ArchiveRequests.add(name, details)
  Db.call('HSET', Keys.archive_request_details, name, cjson.encode(details))
  Db.call('ZADD', Keys.archive_requests, 'NX', Batch.now, name)
end

function ArchiveRequests.read(name)
  return Db.decode(Db.call('HGET', Keys.archive_request_details, name))
end

function ArchiveRequests.remove(name)
  Db.call('HDEL', Keys.archive_request_details, name)
  Db.call('ZREM', Keys.archive_requests, name)
end

return ArchiveRequests
