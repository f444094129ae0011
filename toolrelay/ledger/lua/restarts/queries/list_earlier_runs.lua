-- The runs that Redis already had at a time, newest first, so that a sub-agent comes before its parent.
-- In:  before, cursor
-- Out: rows of an id, a version and when the run ended; and the cursor to go on from

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local PAGE = 200

return function(args)
  local from = args.cursor or 'all|' .. Index.position_at((args.before + 1) * 1000)
  local members = Db.call('ZRANGE', Keys.run_index, '(' .. from, '[all|', 'BYLEX', 'REV', 'LIMIT', 0, PAGE)
  local rows = {}
  for _, member in ipairs(members) do
    local run = Records.load_run((select(2, Index.parse(member))) or '')
    rows[#rows + 1] = run and { run.id, run.version or 0, run.ended_at or false } or nil
  end
  return { rows, members[PAGE] or false }
end
