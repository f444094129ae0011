-- In:  window (seconds) and points, or else edges (whole minutes, in seconds); a tool or none for all
-- Out: the edges of the steps, in seconds; and for each tool its counters now, as they were at each
--      edge but the last (nothing where they have not changed since), and its first open minute.
--      Over 15 minutes, the steps leave out what came before that minute: the archive has it.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Stats = require('stats')

local function edges_of(window, points, second, unit)
  local step = math.ceil(window / points / unit) * unit
  -- A chart's steps start at round times, so that it does not shimmer as it is refreshed.
  local grid = points > 1 and step or unit

  local edges = { math.floor((second - window) / grid) * grid }
  while points > 1 and edges[#edges] + step <= second do
    table.insert(edges, edges[#edges] + step)
  end
  if #edges > points then
    table.remove(edges, 1)
  end
  return edges
end

return function(args)
  local second = math.floor(Batch.now / 1000)
  local fine = not args.edges and args.window <= Stats.SECONDS_KEPT
  local edges = args.edges or edges_of(args.window, args.points, second, fine and 1 or 60)

  local rows = {}
  for i, tool in ipairs(args.tool and { args.tool } or Db.call('SMEMBERS', Keys.counted_tools)) do
    local history, snapshots = (fine and Keys.by_second or Keys.by_minute) .. tool, {}
    for j, edge in ipairs(edges) do
      snapshots[j] = Db.call('ZRANGE', history, edge, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1] or false
    end
    rows[i] = { tool, Db.call('HGETALL', Keys.tool_counts .. tool), snapshots, Stats.first_open_minute(tool) }
  end
  table.insert(edges, second + 1)
  return { edges, rows }
end
