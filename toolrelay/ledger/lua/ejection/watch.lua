-- What is known of a tool that has failed lately. A tool that has not has none of this, and its calls read none.
-- Keys.watch has a hash for each such tool. Its field '' is the tool's watch:
--
--   queue, failed_at   the tool's queue, and when it last failed
--   successes          how many attempts have succeeded since the watch began
--   ok, blips, era     recent successes, and failures that a success on the same worker followed. Both
--                      are halved now and then, which `era` counts
--   everyone, users    a spread for all calls, and one for each of a few customers whose calls have failed
--   outage_at          when every worker was last seen failing
--   out                the workers that are set aside, by name: see ejection.lua
--
-- A spread is { on, ok_at, failed_at }: how often each worker has failed since the last success, at `ok_at`.
-- Each other field is a worker's streak: { count, since, longest, user, successes, blips, era, pauses, back_at }.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local State = require('state')

local Watch = {}

local FEWEST_IN_A_ROW, MOST_IN_A_ROW = 5, 50
local BY_CHANCE = 1e-6
local HALVE_AT = 400
local MAX_USERS, MAX_SPREAD = 12, 20
local ENOUGH_WORKERS = 10 -- As good as all of them, in a large fleet.

function Watch.read(tool)
  return State.read(Keys.watch .. tool, '')
end

function Watch.save(watch)
  State.write(Keys.watch .. watch.tool, '', watch)
end

function Watch.begin(call)
  return {
    name = '', tool = call.tool, successes = 0, ok = 0, blips = 0, era = 0,
    everyone = { on = {} }, users = {}, out = {},
  }
end

function Watch.forget(watch, name)
  State.write(Keys.watch .. watch.tool, name, false)
end

function Watch.finish(watch)
  for _, name in ipairs(Db.call('HKEYS', Keys.watch .. watch.tool)) do
    Watch.forget(watch, name)
  end
  Watch.forget(watch, '')
end

-- Nothing if the worker has not failed the tool since it started.
function Watch.streak(watch, worker)
  local streak = State.read(Keys.watch .. watch.tool, worker.name)
  return streak and streak.started_at == worker.started_at and streak or nil
end

function Watch.save_streak(watch, streak)
  State.write(Keys.watch .. watch.tool, streak.name, streak)
end

function Watch.lengthen_streak(watch, worker, attempt, user)
  local streak = Watch.streak(watch, worker)
    or { name = worker.name, started_at = worker.started_at, count = 0, blips = 0, era = watch.era, pauses = 0 }
  if streak.count == 0 then
    streak.since, streak.longest, streak.user, streak.successes = Batch.now, 0, user, watch.successes
  end
  streak.count, streak.user = streak.count + 1, streak.user == user and user or nil
  streak.longest = math.max(streak.longest, attempt.ended_at - attempt.started_at)
  Watch.save_streak(watch, streak)
  return streak
end

local function own_blips(watch, streak)
  return streak.blips / 2 ^ (watch.era - streak.era)
end

function Watch.end_streak(watch, streak, is_blip)
  if is_blip then
    streak.blips, streak.era = own_blips(watch, streak) + streak.count, watch.era
    watch.blips = watch.blips + streak.count
  end
  streak.count = 0
  Watch.save_streak(watch, streak)
end

-- How many failures in a row would be too many to be chance, at the rate at which the other workers fail.
function Watch.too_many(watch, streak, workers)
  local blips = watch.blips - own_blips(watch, streak)
  if blips < 1 then
    return FEWEST_IN_A_ROW
  end
  local rate = blips / (blips + 1 + watch.ok * (workers - 1) / workers)
  return math.max(FEWEST_IN_A_ROW, math.min(math.ceil(math.log(BY_CHANCE) / math.log(rate)), MOST_IN_A_ROW))
end

function Watch.note_success(watch, user)
  watch.successes, watch.ok = watch.successes + 1, watch.ok + 1
  if watch.ok >= HALVE_AT then
    watch.ok, watch.blips, watch.era = watch.ok / 2, watch.blips / 2, watch.era + 1
  end
  for _, spread in ipairs({ watch.everyone, watch.users[user] }) do
    spread.on, spread.ok_at = {}, Batch.now
  end
end

local function spread_of(watch, user)
  if not watch.users[user] then
    local count, oldest = 0, nil
    for name, spread in pairs(watch.users) do
      count, oldest = count + 1, oldest and watch.users[oldest].failed_at <= spread.failed_at and oldest or name
    end
    if count >= MAX_USERS then
      watch.users[oldest] = nil
    end
    watch.users[user] = { on = {} }
  end
  return watch.users[user]
end

local function widen(spread, name)
  local count = 0
  for _ in pairs(spread.on) do
    count = count + 1
  end
  spread.on[name] = (spread.on[name] or count < MAX_SPREAD) and (spread.on[name] or 0) + 1 or nil
  spread.failed_at = Batch.now
end

function Watch.note_failure(watch, name, user)
  watch.failed_at = Batch.now
  widen(watch.everyone, name)
  widen(spread_of(watch, user), name)
end

-- How many workers are set aside, or have failed at least this often since the last success.
local function failing(watch, spread, times)
  local count, out = 0, 0
  for name, failures in pairs(spread.on) do
    count = count + (failures >= times and not watch.out[name] and 1 or 0)
  end
  for _ in pairs(watch.out) do
    out = out + 1
  end
  return count > 0 and count + out or 0
end

-- 'all' or 'most' where that many of the tool's workers fail the calls of this spread.
function Watch.reach(watch, spread, workers)
  if failing(watch, spread, FEWEST_IN_A_ROW) >= math.min(workers, ENOUGH_WORKERS) then
    return 'all'
  end
  return failing(watch, spread, 3) >= math.min(math.floor(workers / 2) + 1, ENOUGH_WORKERS) and 'most' or nil
end

return Watch
