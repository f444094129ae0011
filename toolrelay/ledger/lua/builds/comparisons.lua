-- Counting a build's attempts beside those of the older builds, from when it came. Nothing is counted
-- while one build is alone. Keys.comparisons has a hash for each build, with a record for each tool:
--
--   all         four counts: its attempts, its failures, the older builds' attempts, and their failures
--   users       the same for a few customers, so that one customer's bad input can be told from a bad build
--   periods     the same for each of its latest short runs of attempts, so that those of one moment can be compared
--   tried       how many attempts it has made, however often the counts have started again
--   streak      how many times in a row the older builds have failed
--   after       the older builds' first attempts and failures since it was withdrawn. The rest then stays as it was

local Builds = require('builds')
local Keys = require('keys')
local State = require('state')

local Comparisons = {}

local OWN, OLDER = 1, 3
local OUTAGE_STREAK = 5
local USERS_KEPT, FAILING_USERS_KEPT = 8, 16
local PERIOD, PERIODS_KEPT = 20, 30 -- The simulation in test_judgement.py has these too.
local COUNTED_AFTER = 30

local function start_again(record)
  record.all, record.users, record.periods = { 0, 0, 0, 0 }, {}, { { 0, 0, 0, 0 } }
  return record
end

local function read(build, tool)
  return State.read(Keys.comparisons .. build, tool) or start_again({ name = tool, tried = 0 })
end

local function size(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

local function current_period(periods)
  local last = periods[#periods]
  if last[OWN] == 0 and last[OLDER] >= PERIOD then -- It has nothing to compare.
    table.remove(periods)
  elseif last[OWN] + last[OLDER] < PERIOD then
    return last
  elseif #periods == PERIODS_KEPT then
    table.remove(periods, 1)
  end
  periods[#periods + 1] = { 0, 0, 0, 0 }
  return periods[#periods]
end

-- Half of the places are kept for customers whose calls the build fails.
local function add(record, side, user, failed)
  if not record.users[user] and size(record.users) < (failed and side == OWN and FAILING_USERS_KEPT or USERS_KEPT) then
    record.users[user] = { 0, 0, 0, 0 }
  end
  for _, counts in ipairs({ record.all, current_period(record.periods), record.users[user] }) do
    counts[side], counts[side + 1] = counts[side] + 1, counts[side + 1] + (failed and 1 or 0)
  end
end

-- An attempt by a build that is older than the one of this name.
function Comparisons.count_older(name, call, user, failed)
  local build, record = Builds.read(name) or {}, read(name, call.tool)
  if build.state == 'withdrawn' then
    local after = record.after or { 0, 0 }
    if call.tool ~= build.tool or after[1] >= COUNTED_AFTER then
      return
    end
    record.after = { after[1] + 1, after[2] + (failed and 1 or 0) }
  else
    add(record, OLDER, user, failed)
    record.streak = failed and (record.streak or 0) + 1 or nil
    if (record.streak or 0) >= OUTAGE_STREAK then -- The fault is elsewhere, and these counts mean nothing.
      start_again(record)
    end
  end
  State.write(Keys.comparisons .. name, call.tool, record)
end

function Comparisons.count_own(name, call, user, failed)
  local record = read(name, call.tool)
  record.tried = record.tried + 1
  if (record.streak or 0) < OUTAGE_STREAK then
    add(record, OWN, user, failed)
  end
  State.write(Keys.comparisons .. name, call.tool, record)
end

return Comparisons
