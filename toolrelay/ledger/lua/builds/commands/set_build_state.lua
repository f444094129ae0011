-- Make a build active, withdraw it, or put it back on trial.
-- In:  name, state, reason; and from a person `by` and `tenant`, or from the judge `since` and any `tool`
-- Out: whether anything changed

local Builds = require('builds')
local Db = require('db')
local Ejection = require('ejection')
local Journal = require('journal')
local Keys = require('keys')
local Recall = require('recall')
local State = require('state')

local function workers_of(name)
  local workers = {}
  for _, worker_name in ipairs(State.names('worker_states')) do
    local worker = State.worker(worker_name)
    workers[#workers + 1] = worker and worker.build == name and worker or nil
  end
  return workers
end

return function(args)
  local build = Builds.read(args.name)
  if not (build and build.state) or args.by and build.by_person and build.state == args.state then
    return false
  elseif not args.by and (build.by_person or build.since ~= args.since) then -- It has changed since it was judged.
    return false
  end

  Builds.set_state(build, args.state, args.reason)
  build.tool, build.by_person = args.tool, args.by and true
  if args.by or args.state == 'trial' then
    Db.call('UNLINK', Keys.comparisons .. build.name)
  end
  if args.by then
    Journal.audit(args.state == 'active' and 'promote' or 'withdraw', { by = args.by }, { tenant = args.tenant },
      { build = build.name })
  end
  Builds.review()
  for _, worker in ipairs(workers_of(build.name)) do
    if args.state == 'withdrawn' then
      Recall.unclaimed(worker)
    elseif args.by then
      Ejection.readmit(worker, true)
    end
  end
  return true
end
