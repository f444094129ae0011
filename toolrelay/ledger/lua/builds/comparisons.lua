-- Counting a build's attempts beside those of the older builds, from when it came. Nothing is counted
-- while one build is alone. Keys.comparisons has a hash for each build, with a record for each tool:
--
--   all         four counts: its attempts, its failures, the older builds' attempts, and their failures
--   users       the same for a few customers, so that one customer's bad input can be told from a bad build
--   tried       how many attempts it has made, however often the counts have started again
--   streak      how many times in a row the older builds have failed
--   worked      how many attempts they have started and ended well since it was withdrawn

local Builds = require('builds')
local Keys = require('keys')
local State = require('state')

local Comparisons = {}

local OWN, OLDER = 1, 3
local OUTAGE_STREAK = 5
local USERS_KEPT, FAILING_USERS_KEPT = 8, 16

local function read(build, tool)
  return State.read(Keys.comparisons .. build, tool) or { name = tool, all = { 0, 0, 0, 0 }, users = {}, tried = 0 }
end

local function size(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

-- Half of the places are kept for customers whose calls the build fails.
local function add(record, side, user, failed)
  if not record.users[user] and size(record.users) < (failed and side == OWN and FAILING_USERS_KEPT or USERS_KEPT) then
    record.users[user] = { 0, 0, 0, 0 }
  end
  for _, counts in ipairs({ record.all, record.users[user] }) do
    counts[side], counts[side + 1] = counts[side] + 1, counts[side + 1] + (failed and 1 or 0)
  end
end

-- The older builds now fail every attempt, so the fault is elsewhere, and what it did to the counts means nothing.
local function start_again(build, record)
  record.all, record.users = { 0, 0, 0, 0 }, {}
  if build.state == 'withdrawn' and build.tool == record.name and (record.worked or 0) < OUTAGE_STREAK then
    Builds.set_state(build, 'trial', 'It was withdrawn, but the older builds then failed ' .. record.name .. ' too.')
  end
end

local function count_older(build, call, attempt, user, failed)
  local record = read(build.name, call.tool)
  add(record, OLDER, user, failed)
  record.streak = failed and (record.streak or 0) + 1 or nil
  if build.state ~= 'withdrawn' then
    record.worked = nil
  elseif not failed and attempt.started_at >= build.since then
    record.worked = (record.worked or 0) + 1
  end
  if (record.streak or 0) >= OUTAGE_STREAK then
    start_again(build, record)
  end
  State.write(Keys.comparisons .. build.name, call.tool, record)
end

function Comparisons.count(pool, call, attempt, user, failed)
  if pool.compared.own then
    local record = read(pool.build, call.tool)
    record.tried = record.tried + 1
    if (record.streak or 0) < OUTAGE_STREAK then
      add(record, OWN, user, failed)
    end
    State.write(Keys.comparisons .. pool.build, call.tool, record)
  end
  for _, name in ipairs(pool.compared.newer or {}) do
    local build = Builds.read(name)
    if build then
      count_older(build, call, attempt, user, failed)
    end
  end
end

return Comparisons
