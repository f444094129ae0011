-- In:  ids
-- Out: a row for each run whose plan links to the messages of one of these: that one's id, and its own

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local MOST_READ = 1000

return function(args)
  local rows = {}
  for _, id in ipairs(args.ids) do
    local facet = 'from:' .. id
    for _, member in ipairs(Db.call('ZRANGE', Keys.run_index, '(' .. facet .. '}', '[' .. facet .. '|', 'BYLEX', 'REV',
      'LIMIT', 0, MOST_READ)) do
      local _, child = Index.parse(member)
      local run = child and Records.load_run(child)
      if run and run.linked then
        rows[#rows + 1] = { id, child }
      end
    end
  end
  return rows
end
