-- Before format 7, a queue's workers shared one list of messages. Put some of the open calls in
-- their queue's lanes, and give the fields of open calls and runs their present names.
-- In:  kind ('calls' or 'runs'), and after (a member of that index), except at first
-- Out: a list that holds the member to go on after, unless these were the last

local Changes = require('changes')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Lines = require('lines')
local Placement = require('placement')
local Records = require('records')

local BATCH = 200
local NEW_NAMES = {
  small = 'can_inline',
  released_own = 'has_customer_slot',
  below = 'awaiting_in_children',
  lined = false,
  republished = false,
  handovers = false,
}

local function rename_fields(record)
  for old, new in pairs(NEW_NAMES) do
    if new and record[old] ~= nil then
      record[new] = record[old]
    end
    record[old] = nil
  end
end

local function move_call(id)
  local call, run = Records.load_call(id)
  if not call then
    return
  end
  rename_fields(call)
  Changes.save_call(call)
  if call.waiting_for == 'worker' then
    call.waiting_for = nil
  end
  if Records.is_ready(call) and not (call.lane or call.placed_on) then
    Lines.remove(Keys.format_6_lined .. call.queue, run, call.id)
    Placement.join(call)
  end
end

local function move_run(id)
  local run = Records.load_run(id)
  if run then
    rename_fields(run)
    Changes.save_run(run)
  end
end

local function drop_shared_lists()
  for _, queue in ipairs(Db.call('HKEYS', Keys.queues)) do
    Db.call('UNLINK', Keys.format_6_lined .. queue, Keys.format_6_ready .. queue, Keys.format_6_heads .. queue,
      Keys.messages .. queue)
  end
  Db.call('UNLINK', Keys.format_6_slots)
end

return function(args)
  local of_calls = args.kind == 'calls'
  local index, move = of_calls and Keys.call_index or Keys.run_index, of_calls and move_call or move_run
  local members = Db.call('ZRANGE', index, '(' .. (args.after or 'open|'), '(open}', 'BYLEX', 'LIMIT', 0, BATCH)
  for _, member in ipairs(members) do
    move(select(2, Index.parse(member)) or '')
  end
  if of_calls and not members[BATCH] then
    drop_shared_lists()
  end
  return { members[BATCH] or false }
end
