-- What the end of an attempt says about its worker and its build.

local Batch = require('batch')
local Builds = require('builds')
local Comparisons = require('comparisons')
local Damage = require('damage')
local Ejection = require('ejection')
local Keys = require('keys')
local Records = require('records')
local Shares = require('shares')
local State = require('state')

local Blame = {}

-- A worker that was stopped or killed ends all its calls at once, which says nothing of any tool.
local function is_telling(attempt)
  return not (attempt.outcome == 'cancelled' or attempt.error_type == 'worker_shutdown' or attempt.among_others)
end

-- A damaged record must not keep the call from ending. Its counts start again.
local function safely(key, field, count, ...)
  local ok, why = pcall(count, ...)
  if not ok then
    Damage.report(key, tostring(why))
    State.write(key, field, false)
  end
end

-- A batch is judged once, by its last attempt, and has failed only if all its calls have.
-- `is_rate_limited` says that the tool's service answered 429, which any worker might have been told.
function Blame.attempt(call, attempt, is_rate_limited)
  local queue, worker = State.queue(call.queue), State.worker(attempt.worker)
  local failed = not attempt.batch_served and Records.FAILURES[attempt.outcome] or nil
  local pool = worker and worker.build == attempt.build and State.pool(worker.pool)
  local is_watched = failed or queue.watched_until and Batch.now < queue.watched_until
  if not (is_watched or pool and pool.compared) or call.tool == Shares.PROBE or not is_telling(attempt) then
    return
  end
  local user = Shares.user_of(Records.run_of(call))
  -- A call that has crashed its worker still counts against the build.
  local of_build = pool or failed and (Builds.live_pools()[attempt.build or ''] or {})[1]
  if of_build and of_build.compared then
    if of_build.compared.own then
      safely(Keys.comparisons .. of_build.build, call.tool, Comparisons.count_own, of_build.build, call, user, failed)
    end
    for _, newer in ipairs(of_build.compared.newer or {}) do
      safely(Keys.comparisons .. newer, call.tool, Comparisons.count_older, newer, call, user, failed)
    end
  end
  local is_excused = is_rate_limited or Records.CALLERS_FAULTS[attempt.error_type or '']
  if is_watched and pool and not (worker.draining or is_excused) then
    safely(Keys.watch .. call.tool, '', Ejection.count, worker, call, attempt, user, failed)
  end
end

-- This worker has ended a call with no attempt. A validator or a hook that raises there is a failure like any other.
function Blame.refusal(call, worker_name)
  local worker = Records.FAILURES[call.status] and State.worker(worker_name)
  if worker then
    Blame.attempt(call, {
      worker = worker.name, build = worker.build, outcome = call.status, error_type = call.error and call.error.type,
      started_at = Batch.now, ended_at = Batch.now,
    })
  end
end

return Blame
