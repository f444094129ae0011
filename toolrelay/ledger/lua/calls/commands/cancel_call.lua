-- In:  id, tenant, by, reason
-- Out: the call's row

local Changes = require('changes')
local Ending = require('ending')
local Journal = require('journal')
local Records = require('records')
local Replies = require('replies')
local Settle = require('settle')

return function(args)
  local call = Records.find_call(args)
  if not call then
    return Replies.not_found('call')
  end

  if not call.ended_at then
    if not call.cancelling then
      Journal.audit_call('cancel', args, call)
    end
    call.decided_by = call.decided_by or args.by
    Ending.cancel_call(call, Settle.with_reason('A person cancelled this call.', args.reason))
    Changes.flush()
  elseif call.status ~= 'cancelled' and not call.cancelling then
    return Replies.conflict('This call has already ended, as ' .. call.status .. '.')
  end
  return Replies.call_row(call.id)
end
