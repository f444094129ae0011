-- Before format 7, a doubt expired with its run. Keep some of the open ones until they are resolved.
-- In:  after (a member of the index of calls), except at first
-- Out: a list that holds the member to go on after, unless these were the last

local Db = require('db')
local Doubts = require('doubts')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Unfinished = require('unfinished')

local BATCH = 200

return function(args)
  local from = '(' .. (args.after or 'doubt|')
  local members = Db.call('ZRANGE', Keys.call_index, from, '(doubt}', 'BYLEX', 'LIMIT', 0, BATCH)
  for _, member in ipairs(members) do
    local call, run = Records.load_call(select(2, Index.parse(member)) or '')
    if call and call.in_doubt and not call.holds_run then
      Doubts.hold(call, run)
      Unfinished.finish(call, run, true)
    end
  end
  return { members[BATCH] or false }
end
