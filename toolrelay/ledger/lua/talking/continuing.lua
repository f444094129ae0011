-- Messages that reach an ended run at the same time must start one continuation, and not one each.

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local Continuing = {}

local MARK_LIFE = 600000 -- It covers a continuation that leaves for the archive while a rival is being planned.
local MOST_READ = 100

-- The id of a run that already goes on from the one that `run` would. `gone` is one to overlook.
function Continuing.rival_of(run, gone)
  local facet = 'from:' .. run.previous_run_id
  for _, member in ipairs(Db.call('ZRANGE', Keys.run_index, '(' .. facet .. '}', '[' .. facet .. '|', 'BYLEX', 'REV',
    'LIMIT', 0, MOST_READ)) do
    local _, id = Index.parse(member)
    local other = id and id ~= gone and Records.load_run(id)
    if other and other.previous_run_id and other.conversation_id == run.conversation_id then
      return id
    end
  end
  local marked = Db.call('GET', Keys.continued .. run.previous_run_id)
  return marked ~= gone and marked or nil
end

function Continuing.mark(run)
  Db.call('SET', Keys.continued .. run.previous_run_id, run.id, 'PX', MARK_LIFE)
end

return Continuing
