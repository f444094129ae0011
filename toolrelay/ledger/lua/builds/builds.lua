-- The builds that workers run. A pool's workers all run one build, and a pool carries what placing a
-- call needs to know of it. Keys.builds has a record for each live build, and for the last that have gone:
--
--   state      'trial', 'active' or 'withdrawn'; absent once its last worker has gone
--   since      when it got that state, and `reason` says why
--   order      lower for an older build
--   proven     it has been active, and has not been withdrawn since, so it needs no trial
--   by_person  a person chose its state, so it is not judged
--   tool       the tool for whose failures it was withdrawn
--   has_older  an older build that is not withdrawn serves one of its tools
--   relieved   it is withdrawn, and another build serves one of its tools
--   crowded    it is on trial, and calls are waiting for the older builds: see trials.lua
--
-- Python decides whether to withdraw a build, from the counts in comparisons.lua.

local Batch = require('batch')
local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')
local Pools = require('pools')
local State = require('state')

local Builds = {}

local GONE_KEPT = 50
local DEPLOYS_KEPT = 500
local PROBE_MEMBERS = 2 -- Every pool has `doctor`'s tool, with and without its version.

function Builds.read(name)
  return name and State.read(Keys.builds, name)
end

function Builds.save(build)
  State.write(Keys.builds, build.name, build)
end

-- The pools of each build that has a worker, by the build's name.
function Builds.live_pools()
  local live = {}
  for _, name in ipairs(State.names('pools')) do
    local pool = State.pool(name)
    if pool and pool.build and pool.workers > 0 then
      live[pool.build] = live[pool.build] or {}
      table.insert(live[pool.build], pool)
    end
  end
  return live
end

function Builds.set_state(build, state, reason)
  build.state, build.since, build.reason, build.tool, build.crowded = state, Batch.now, reason, nil, nil
  build.proven = state == 'active' or nil
  Builds.save(build)
  Catalog.touch()
  Batch.pools_changed = true
end

local function queues_of(pools)
  local queues = {}
  for _, pool in ipairs(pools) do
    for _, queue in ipairs(pool.queues) do
      queues[queue] = true
    end
  end
  return queues
end

-- A build that comes back to queues where it was already the latest has only been restarted.
local function note_deploy(name, queues)
  for _, text in ipairs(Db.call('LRANGE', Keys.deploys, 0, GONE_KEPT - 1)) do
    local deploy, overlaps = Db.decode(text) or { queues = {} }, false
    for queue in pairs(queues) do
      overlaps = overlaps or deploy.queues[queue]
    end
    if overlaps and deploy.build == name then
      return
    elseif overlaps then
      break
    end
  end
  Db.call('LPUSH', Keys.deploys, cjson.encode({ build = name, at = Batch.now, queues = queues }))
  Db.call('LTRIM', Keys.deploys, 0, DEPLOYS_KEPT - 1)
end

local function arrive(name, pools)
  local known = Builds.read(name) or {}
  local build = { name = name, order = known.proven and known.order or Batch.now_us / 1000 }
  Builds.set_state(build, known.proven and 'active' or 'trial', known.proven and 'It has been active before.' or nil)
  note_deploy(name, queues_of(pools))
end

-- Whatever was held against a build goes with its last worker, since the fault may have been a setting.
local function forget_gone(live)
  local gone = {}
  for _, name in ipairs(State.names('builds')) do
    local build = Builds.read(name)
    if build and build.state and not live[name] then
      build = { name = name, order = build.order, proven = build.proven, since = Batch.now }
      Builds.save(build)
      Db.call('UNLINK', Keys.comparisons .. name)
      Catalog.touch()
    end
    gone[#gone + 1] = build and not build.state and build or nil
  end
  table.sort(gone, function(a, b) return a.since > b.since end)
  for i = GONE_KEPT + 1, #gone do
    State.delete('builds', gone[i].name)
    Db.call('UNLINK', Keys.build_counts .. gone[i].name)
  end
end

local function share_a_tool(pools, others)
  for _, pool in ipairs(pools) do
    for _, other in ipairs(others) do
      local both = redis.pcall('SINTERCARD', 2, Keys.pool_tools .. pool.name, Keys.pool_tools .. other.name,
        'LIMIT', PROBE_MEMBERS + 1)
      if both == PROBE_MEMBERS + 1 then
        return true
      end
    end
  end
  return false
end

-- Gives the names of the newer builds that are compared with each build.
local function relate(builds, live)
  local newer = {}
  for i, build in ipairs(builds) do
    local has_older, relieved
    for j, other in ipairs(builds) do
      if i ~= j and other.state ~= 'withdrawn' and share_a_tool(live[build.name], live[other.name]) then
        has_older, relieved = has_older or j < i or nil, build.state == 'withdrawn' or nil
        if j < i and not build.by_person then
          newer[other.name] = newer[other.name] or {}
          table.insert(newer[other.name], build.name)
        end
      end
    end
    if build.has_older ~= has_older or build.relieved ~= relieved then
      build.has_older, build.relieved = has_older, relieved
      Builds.save(build)
    end
    if build.state == 'trial' and not has_older then
      Builds.set_state(build, 'active', 'No older build serves its tools.')
    end
  end
  return newer
end

-- `standing` is the build's state unless that is 'active'. `compared` is { own, newer }: see comparisons.lua.
local function tell_pool(pool, build, newer)
  local standing = build.state ~= 'active' and build.state or nil
  local own = build.has_older and not build.by_person and build.state ~= 'withdrawn' or nil
  if pool.standing ~= standing then
    Pools.note_change(pool)
  end
  pool.standing, pool.compared = standing, (own or newer) and { own = own, newer = newer } or nil
  State.save('pools', pool)
end

-- Bring the builds up to date with the pools. This follows every change to either.
function Builds.review()
  local live, builds = Builds.live_pools(), {}
  forget_gone(live)
  for name, pools in pairs(live) do
    if not (Builds.read(name) or {}).state then
      arrive(name, pools)
    end
    table.insert(builds, Builds.read(name))
  end
  table.sort(builds, function(a, b) return a.order < b.order or a.order == b.order and a.name < b.name end)
  Db.flush() -- A new pool's tools may not have been written yet.
  local newer = relate(builds, live)
  for _, build in ipairs(builds) do
    for _, pool in ipairs(live[build.name]) do
      tell_pool(pool, build, newer[build.name])
    end
  end
  Batch.pools_changed = false
end

-- Whether this worker should fail its health check.
function Builds.is_relieved(worker)
  local pool = State.pool(worker.pool)
  return pool and pool.standing == 'withdrawn' and (Builds.read(pool.build) or {}).relieved == true or false
end

return Builds
