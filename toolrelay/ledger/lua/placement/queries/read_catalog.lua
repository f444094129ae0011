-- In:  known (a revision)
-- Out: nothing if that is still the revision; else it, the workers' listings, each queue's offer,
--      and the builds that get less than their share of new runs, each with its state

local Builds = require('builds')
local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local revision = Catalog.revision()
  if revision == args.known then
    return false
  end
  local held_back = {}
  for name in pairs(Builds.live_pools()) do
    local build = Builds.read(name) or {}
    if build.state == 'withdrawn' or build.state == 'trial' and not build.crowded then
      held_back[#held_back + 1], held_back[#held_back + 2] = name, build.state
    end
  end
  return { revision, Db.call('HVALS', Keys.workers), Db.call('HGETALL', Keys.queue_offers), held_back }
end
