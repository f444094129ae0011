-- One page of the calls in doubt, for hold_open_doubts.lua.
-- In:  after (a member of the index of calls), except at first
-- Out: for each call its id, tenant, customer, conversation and context; and the member to go on
--      after, unless these were the last

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local BATCH = 200

return function(args)
  local from = '(' .. (args.after or 'doubt|')
  local members = Db.call('ZRANGE', Keys.call_index, from, '(doubt}', 'BYLEX', 'LIMIT', 0, BATCH)
  local rows = {}
  for _, member in ipairs(members) do
    local call, run = Records.load_call(select(2, Index.parse(member)) or '')
    if call then
      local context = Db.call('HGET', Keys.run .. run.id, 'context')
      table.insert(rows, { call.id, run.tenant, run.customer or false, run.conversation_id, context or '{}' })
    end
  end
  return { rows, members[BATCH] or false }
end
