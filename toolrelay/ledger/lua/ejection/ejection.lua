-- Setting aside a worker that fails a tool while other workers do not.
--
-- A worker that fails at once always has room, and would take a whole burst in milliseconds. So it is
-- set aside as soon as it has failed too many times in a row, unless most workers are failing. It counts
-- as ejected only once that is `confirmed`: another worker has ended such a call well, or has been running one
-- for longer than the failures took. Where the failures were all one customer's, that must be the customer's call.
--
-- An entry of `watch.out` is { at, confirmed, failures, error_type, user, longest, successes, idempotent }, and
-- what probes.lua adds. `worker.ejected` is the set of its tools, and it is in a pool with the same set.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Placement = require('placement')
local Pools = require('pools')
local Probes = require('probes')
local Recall = require('recall')
local Records = require('records')
local Shares = require('shares')
local Slots = require('slots')
local State = require('state')
local Watch = require('watch')

local Ejection = {}

local WATCHED_FOR = 300000
local SPARED_FOR = 600000
local REVIEW_SOON, REVIEW_EVERY = 500, 3000
local RUNNING_AT_LEAST = 1000
local SAMPLED = 5

local function count_of(set)
  local count = 0
  for _ in pairs(set) do
    count = count + 1
  end
  return count
end

-- Put a worker in the pool for the tools that it is set aside for.
function Ejection.regroup(worker)
  local from, tools, ejected = State.pool(worker.pool), {}, {}
  for tool in pairs(worker.ejected or {}) do
    tools[#tools + 1], ejected[tool] = tool, true
  end
  table.sort(tools)
  if not (from and from.queues[1]) then -- It is draining.
    return
  end
  local base = from.base or from.name
  local name = tools[1] and base .. '-' .. Records.digest(table.concat(tools, ' ')) or base
  if name ~= from.name then
    Pools.copy(from, name, { base = base, ejected = tools[1] and ejected or false })
    Slots.remove_worker(worker)
    worker.pool = name
    Slots.add_worker(worker)
  end
end

local function set_aside(watch, worker, streak, call, attempt)
  local spread = streak.user and watch.users[streak.user] or watch.everyone
  local out = {
    at = Batch.now, confirmed = (spread.ok_at or 0) >= streak.since or nil, failures = streak.count,
    error_type = attempt.error_type, user = streak.user, longest = streak.longest, successes = streak.successes,
    idempotent = call.idempotent,
  }
  -- One that fails again soon after it came back stays out for longer.
  streak.pauses = Batch.now - (streak.back_at or 0) < WATCHED_FOR and streak.pauses + 1 or 0
  Probes.pause(out, streak.pauses)
  watch.out[worker.name], worker.ejected = out, worker.ejected or {}
  worker.ejected[watch.tool] = true
  Ejection.regroup(worker)
  Recall.unclaimed(worker, watch.tool)
  Deadlines.hasten('watch', watch.tool, Batch.now + REVIEW_SOON)
end

-- `was_at_fault` is false where the fault has turned out to be elsewhere.
local function bring_back(watch, name, was_at_fault)
  local worker = State.worker(name)
  watch.out[name] = nil
  Watch.save(watch)
  if not (worker and worker.ejected and worker.ejected[watch.tool]) then
    return
  end
  worker.ejected[watch.tool] = nil
  worker.ejected, worker.probe_failed_at = next(worker.ejected) and worker.ejected or nil, nil
  State.save('worker_states', worker)
  Ejection.regroup(worker)
  local streak = Watch.streak(watch, worker)
  if streak then
    streak.back_at = was_at_fault and Batch.now or nil
    Watch.end_streak(watch, streak)
  end
end

local function succeeded(watch, worker, attempt, user)
  Watch.note_success(watch, user)
  local own, streak = watch.out[worker.name], Watch.streak(watch, worker)
  if own and attempt.started_at >= own.at then
    bring_back(watch, worker.name, own.confirmed)
  elseif not own and streak and streak.count > 0 then
    Watch.end_streak(watch, streak, true)
  end
  for name, out in pairs(watch.out) do
    out.confirmed = out.confirmed or name ~= worker.name and (out.user or user) == user or nil
  end
end

-- True if the fault is not this worker's. Those who were set aside for it come back.
local function is_elsewhere(watch, worker, user, workers)
  local everyone, own = Watch.reach(watch, watch.everyone, workers), Watch.reach(watch, watch.users[user], workers)
  for name, out in pairs(watch.out) do
    local reach = everyone == 'all' and everyone or out.user == user and own or everyone
    if reach == 'all' or reach and not out.confirmed then
      bring_back(watch, name, false)
    end
  end
  local streak = Watch.streak(watch, worker)
  if streak and not watch.out[worker.name] and (everyone == 'all' or own and streak.user == user) then
    Watch.end_streak(watch, streak)
  end
  watch.outage_at = everyone == 'all' and Batch.now or watch.outage_at
  return everyone or own
end

local function probe_failed(watch, worker, out, user)
  local streak = Watch.streak(watch, worker) or { name = worker.name, pauses = 0 }
  streak.pauses = streak.pauses + (out.confirmed and 1 or 0)
  Watch.save_streak(watch, streak)
  Probes.pause(out, streak.pauses)
  out.failed_probes, out.user = (out.failed_probes or 0) + 1, out.user == user and user or nil
  if out.idempotent then
    Slots.change(worker, { probe_failed_at = Batch.now })
  end
end

local function failed(watch, worker, call, attempt, user)
  local workers = Pools.workers_with(State.queue(call.queue), call.tool)
  Watch.note_failure(watch, worker.name, user)
  local out = watch.out[worker.name]
  if out and out.probe == call.id then
    probe_failed(watch, worker, out, user)
  end
  if is_elsewhere(watch, worker, user, workers) or out or attempt.started_at < (watch.outage_at or 0) then
    return
  end
  local streak = Watch.lengthen_streak(watch, worker, attempt, user)
  if streak.count >= Watch.too_many(watch, streak, workers) and count_of(watch.out) + 1 <= workers / 2
      and Batch.now >= (worker.spared_until or 0) then
    set_aside(watch, worker, streak, call, attempt)
  end
end

local function keep_watching(watch, until_at)
  local queue = State.queue(watch.queue)
  queue.watched_until = math.max(queue.watched_until or 0, until_at)
  State.save('queues', queue)
end

-- An attempt has ended. For a success, this is needed only until `queue.watched_until`.
function Ejection.count(worker, call, attempt, user, has_failed)
  local watch = Watch.read(call.tool)
  if has_failed then
    if not watch or Batch.now - watch.failed_at > REVIEW_EVERY then
      Deadlines.ensure('watch', call.tool, Batch.now + WATCHED_FOR)
    end
    watch = watch or Watch.begin(call)
    watch.queue = call.queue
    keep_watching(watch, Batch.now + WATCHED_FOR)
    failed(watch, worker, call, attempt, user)
  elseif watch then
    succeeded(watch, worker, attempt, user)
  end
  if watch then
    Watch.save(watch)
  end
end

-- End all of a worker's ejections. If that was `by_person`, it is not ejected again for a while.
function Ejection.readmit(worker, by_person)
  for tool in pairs(worker.ejected or {}) do
    local watch = Watch.read(tool)
    if watch then
      bring_back(watch, worker.name, false)
    end
  end
  Slots.change(worker, { ejected = false, spared_until = by_person and Batch.now + SPARED_FOR or false })
  Ejection.regroup(worker)
end

-- With each heartbeat: a tool's watch may have been damaged, and nothing else would then bring the worker back.
function Ejection.check(worker)
  for tool in pairs(worker.ejected) do
    if not (Watch.read(tool) or { out = {} }).out[worker.name] then
      return Ejection.readmit(worker)
    end
    Deadlines.ensure('watch', tool, Batch.now + REVIEW_EVERY)
  end
end

local function is_running_well(watch, out, id)
  local call, run = Records.load_call(id)
  return call and call.tool == watch.tool and call.status == 'running'
    and (not out.user or out.user == Shares.user_of(run))
    and Batch.now - Records.last_attempt(call).started_at > math.max(2 * out.longest, RUNNING_AT_LEAST)
end

-- It looks at a few calls of the busiest few workers.
local function runs_elsewhere(watch, out)
  for _, pool in ipairs(State.queue(watch.queue).pools) do
    for _, name in ipairs(Db.call('ZRANGE', Keys.room .. pool, -SAMPLED, -1)) do
      local is_sound = not (watch.out[name] or watch.everyone.on[name])
      for _, id in ipairs(is_sound and Db.call('ZRANDMEMBER', Keys.slots .. name, SAMPLED) or {}) do
        if is_running_well(watch, out, id) then
          return true
        end
      end
    end
  end
end

local function drop_departed(watch)
  for _, name in ipairs(Db.call('HRANDFIELD', Keys.watch .. watch.tool, 100)) do
    if name ~= '' and not State.worker(name) then
      Watch.forget(watch, name)
    end
  end
end

local function next_review(watch)
  local at = Batch.now + REVIEW_EVERY
  for _, out in pairs(watch.out) do
    local is_in_doubt = not out.confirmed and Batch.now < out.at + REVIEW_EVERY
    at = math.min(at, is_in_doubt and Batch.now + REVIEW_SOON or at, out.probe_at > Batch.now and out.probe_at or at)
  end
  return at
end

-- The deadline of a tool's watch.
function Ejection.review(tool)
  local watch = Watch.read(tool)
  if not watch then
    return
  end
  local queue = State.queue(watch.queue)
  for name, out in pairs(watch.out) do
    local worker = State.worker(name)
    local is_out = worker and worker.ejected and worker.ejected[tool] and not worker.draining
    if not is_out or count_of(watch.out) > Pools.workers_with(queue, tool) / 2 then
      bring_back(watch, name, false)
    else
      out.confirmed = out.confirmed or runs_elsewhere(watch, out)
    end
  end
  Watch.save(watch)
  if Probes.announce(watch) then
    Placement.send_probe(queue)
  end

  if next(watch.out) then
    keep_watching(watch, Batch.now + WATCHED_FOR)
    Deadlines.set('watch', tool, next_review(watch))
  elseif Batch.now < watch.failed_at + WATCHED_FOR then
    drop_departed(watch)
    Deadlines.set('watch', tool, watch.failed_at + WATCHED_FOR)
  else
    Watch.finish(watch)
  end
end

return Ejection
