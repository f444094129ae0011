-- Counting attempts by worker and by build. stats/attempts.py reads the counts.
--
--   Keys.attempt_counts    a hash for each `START|TOOL`, where START is the first second of a minute. A field
--                          is an attempt's status, duration bucket, error type, build and worker, between tabs
--   Keys.attempt_minutes   the names of those hashes, in order
--   Keys.build_counts      a hash for each build, of its attempts so far by `TOOL STATUS`

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Text = require('text')

local AttemptCounts = {}

-- stats.lua calls this once a second for each busy tool, so that an attempt need not.
function AttemptCounts.open(minute)
  Db.call('ZADD', Keys.attempt_minutes, 0, minute)
end

function AttemptCounts.add(minute, call, attempt, bucket)
  -- A call that a routine stop has moved is no failure of its worker or its build.
  local status = attempt.drained and call.idempotent and 'cancelled' or attempt.outcome
  local error_type = Records.FAILURES[status] and string.gsub(attempt.error_type or status, '\t', ' ') or ''
  local field = status .. '\t' .. Text.json(bucket) .. '\t' .. error_type
    .. '\t' .. (attempt.build or '') .. '\t' .. attempt.worker
  Changes.increment(Keys.attempt_counts .. minute, field, 1)
  if attempt.build then
    Changes.increment(Keys.build_counts .. attempt.build, call.tool .. ' ' .. status, 1)
  end
end

-- Delete up to 1,000 of the hashes of the minutes before this second. True if that was all.
function AttemptCounts.drop_before(second)
  local most = 1000
  local minutes = Db.call('ZRANGE', Keys.attempt_minutes, '-', '(' .. second, 'BYLEX', 'LIMIT', 0, most)
  for _, minute in ipairs(minutes) do
    Db.call('UNLINK', Keys.attempt_counts .. minute)
    Db.postpone('ZREM', Keys.attempt_minutes, minute)
  end
  return #minutes < most
end

return AttemptCounts
