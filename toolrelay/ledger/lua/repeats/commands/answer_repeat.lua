-- End a repeat that has waited for an archived call's result. See first_call.lua.
-- In:  name (of the request); row (that call's), unless the archive does not have it

local ArchiveRequests = require('archive_requests')
local FirstCall = require('first_call')
local Records = require('records')
local Settle = require('settle')

return function(args)
  local asked = ArchiveRequests.read(args.name)
  local call = asked and Records.load_call(asked.repeat_id)
  ArchiveRequests.remove(args.name)
  if call and call.waiting_for == 'duplicate' then
    Settle.call(call, FirstCall.answer(call, asked.entry, asked.differs, args.row))
  end
end
