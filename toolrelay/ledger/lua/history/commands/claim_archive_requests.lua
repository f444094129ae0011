-- Take some requests. One that is not finished within a lease is due again.
-- Out: for each its name, its kind and the id of the call that it needs

local ArchiveRequests = require('archive_requests')
local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')

local BATCH = 32

return function()
  local rows, bytes = {}, 0
  for _, name in ipairs(Db.call('ZRANGE', Keys.archive_requests, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, BATCH)) do
    local details = ArchiveRequests.read(name)
    if details then
      Db.call('ZADD', Keys.archive_requests, Batch.now + Batch.lease, name)
      rows[#rows + 1] = { name, details.kind, details.call_id }
      bytes = bytes + Db.call('HSTRLEN', Keys.archive_request_details, name)
    else
      ArchiveRequests.remove(name)
    end
    if bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return rows
end
