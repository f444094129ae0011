-- In:  judging (only the builds that are being compared with older ones)
-- Out: the time; and for each build that has a worker: its record, its workers, its comparisons,
--      and the tools for which all its workers are ejected

local Batch = require('batch')
local Builds = require('builds')
local Db = require('db')
local Keys = require('keys')
local State = require('state')
local Watch = require('watch')

-- A build that has no worker left for a tool may have some that never had the tool.
local function all_ejected(build, pools)
  local tools = {}
  for _, pool in ipairs(pools) do
    for tool in pairs(pool.ejected or {}) do
      tools[tool] = true
    end
  end
  local found = {}
  for tool in pairs(tools) do
    local serving, ejected = 0, 0
    for _, pool in ipairs(pools) do
      serving = serving + Db.call('SISMEMBER', Keys.pool_tools .. pool.name, tool) * pool.workers
    end
    for name, out in pairs((Watch.read(tool) or { out = {} }).out) do
      ejected = ejected + (out.confirmed and (State.worker(name) or {}).build == build and 1 or 0)
    end
    found[#found + 1] = ejected >= serving and tool or nil
  end
  return found
end

return function(args)
  local rows = {}
  for name, pools in pairs(Builds.live_pools()) do
    local build, workers = Builds.read(name), 0
    for _, pool in ipairs(pools) do
      workers = workers + pool.workers
    end
    local is_judged = build and build.has_older and not build.by_person
    if build and build.state and (is_judged or not args.judging) then
      rows[#rows + 1] = {
        cjson.encode(build),
        workers,
        is_judged and Db.call('HVALS', Keys.comparisons .. name) or {},
        is_judged and all_ejected(name, pools) or {},
      }
    end
  end
  return { Batch.now, rows }
end
