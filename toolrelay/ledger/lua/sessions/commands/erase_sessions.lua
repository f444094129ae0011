-- Close the sessions that an erasure covers, among one page of the open ones. Its runs have gone.
-- In:  tenant, any of customer, conversation_id and run_id; before (the erasure's position), cursor
-- Out: the next cursor, or nothing

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Sessions = require('sessions')

local PAGE = 200

local function is_covered(session, args)
  local conversation = args.conversation_id or args.run_id -- A run's id is the default for its conversation.
  if session.tenant ~= args.tenant or args.customer and session.customer ~= args.customer then
    return false
  end
  return not conversation or session.conversation_id == conversation or session.run_id == args.run_id
    or Db.call('EXISTS', Keys.tombstone .. session.run_id) == 1 -- A continuation, a fork or a sub-agent.
    or session.parallel and Db.call('DEL', Sessions.mark_of(session.key, conversation)) == 1
end

return function(args)
  local page = Db.call('ZRANGE', Keys.open_sessions, '(' .. args.cursor, '-inf', 'BYSCORE', 'REV',
    'LIMIT', 0, PAGE, 'WITHSCORES')
  for i = 1, #page, 2 do
    local session = Sessions.load(page[i])
    if session and is_covered(session, args) then
      -- A model is told only if some of the conversation is left.
      local goes_on = args.run_id or session.used_at * 1000 > tonumber(args.before) and Records.load_run(session.run_id)
      Sessions.close(session, goes_on and 'erased' or nil)
    end
  end
  return page[2 * PAGE]
end
