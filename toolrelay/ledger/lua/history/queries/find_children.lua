-- In:  ids, limit
-- Out: the ids of runs that go on from these, were forked from them, or are their sub-agents

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local children = {}
  for _, id in ipairs(args.ids) do
    local facet, room = 'from:' .. id, args.limit - #children
    local first, beyond = '[' .. facet .. '|', '(' .. facet .. '}'
    local members = Db.call('ZRANGE', Keys.run_index, first, beyond, 'BYLEX', 'LIMIT', 0, room)
    for _, member in ipairs(members) do
      local _, child = Index.parse(member)
      children[#children + 1] = child and Records.load_run(child) and child or nil
    end
  end
  return children
end
