-- The runs whose input ended in the same user messages: see histories.py.
-- In:  asked, limit, and any answers (only runs that gave one of them)
-- Out: rows of a run's id, the digest of its answer if it has one, and how many calls it made

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local rows = {}
  for _, answer in ipairs(args.answers or { '' }) do
    local prefix = Index.history_facet(args.asked, answer)
    local newest_first = Db.call('ZRANGE', Keys.run_index, '(' .. prefix .. '~', '[' .. prefix, 'BYLEX', 'REV',
      'LIMIT', 0, args.limit - #rows)
    for _, member in ipairs(newest_first) do
      local _, id = Index.parse(member)
      local run = id and Records.load_run(id)
      rows[#rows + 1] = run and { id, run.answer_digest or false, run.call_count } or nil
    end
  end
  return rows
end
