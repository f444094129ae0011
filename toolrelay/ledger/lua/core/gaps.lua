-- The latest gaps between sweeps. In a gap, Redis or every orchestrator was away, or Redis's clock
-- stepped forward. So that time is not held against a tool or a job that may be healthy.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local Gaps = {}

local MAX_KEPT = 20

local function read()
  return Db.decode(Db.call('HGET', Keys.sweep, 'gaps')) or {}
end

-- A gap has just ended.
function Gaps.note(began_at)
  local gaps = read()
  table.insert(gaps, { began_at, Batch.now })
  Db.call('HSET', Keys.sweep, 'gaps', cjson.encode({ unpack(gaps, math.max(#gaps - MAX_KEPT + 1, 1)) }))
end

-- When a time limit that began at `start` is used up. Gaps are looked up only once it seems to be.
function Gaps.end_of(start, limit)
  local ends_at = start + limit
  for _, gap in ipairs(ends_at <= Batch.now and read() or {}) do
    if gap[1] < ends_at then
      ends_at = ends_at + math.max(gap[2] - math.max(gap[1], start), 0)
    end
  end
  return ends_at
end

return Gaps
