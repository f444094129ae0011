-- A run moves to the archive even if a worker that was given up on may still report an attempt.
-- `Keys.unreported` has the tokens of such attempts, by when they are forgotten. A result that comes
-- with one of them waits until an orchestrator has restored its run.

local ArchiveRequests = require('archive_requests')
local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local LateResults = {}

-- For a call that is leaving Redis.
function LateResults.expect(call, run)
  for _, attempt in ipairs(call.attempts or {}) do
    if not attempt.reported then
      Db.call('ZREMRANGEBYSCORE', Keys.unreported, '-inf', Batch.now)
      Db.call('ZADD', Keys.unreported, Batch.now + run.retention, attempt.token)
      Db.call('PEXPIREAT', Keys.unreported, Db.call('ZRANGE', Keys.unreported, -1, -1, 'WITHSCORES')[2])
    end
  end
end

-- For a result whose call is not in Redis. False if no archived run expects it.
function LateResults.receive(call_id, token, outcome)
  local run_id = Records.split_id(call_id)
  if not (run_id and Db.call('ZSCORE', Keys.unreported, token)) then
    return false
  elseif Db.call('EXISTS', Keys.tombstone .. run_id) == 0 then
    local kept = {
      status = outcome.status,
      content = outcome.content,
      folders = outcome.folders,
      deferred = (outcome.deferred or outcome.child or outcome.question) and true,
    }
    ArchiveRequests.add('late:' .. token, { kind = 'late_result', call_id = call_id, token = token, outcome = kept })
  end
  return true
end

return LateResults
