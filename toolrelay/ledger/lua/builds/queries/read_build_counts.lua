-- In:  most
-- Out: that many builds, each with its counts: the newest that have a worker, and then the last that have gone

local Builds = require('builds')
local Db = require('db')
local Keys = require('keys')
local State = require('state')

return function(args)
  local builds = {}
  for _, name in ipairs(State.names('builds')) do
    builds[#builds + 1] = Builds.read(name)
  end
  table.sort(builds, function(a, b)
    if (a.state == nil) ~= (b.state == nil) then
      return a.state ~= nil
    end
    return a.state and a.order > b.order or not a.state and a.since > b.since
  end)
  local rows = {}
  for i = 1, math.min(#builds, args.most) do
    rows[i] = { builds[i].name, Db.call('HGETALL', Keys.build_counts .. builds[i].name) }
  end
  return rows
end
