-- Trace why a job's report was refused. Each reason is traced once, however often the job tries.
-- In:  id, tenant, reason, digest (of the reason)
-- Out: the call's row

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

local MAX_REASONS = 10

return function(args)
  local call, run = Records.find_call(args)
  if not call or Db.call('EXISTS', Keys.tombstone .. run.id) == 1 then
    return Replies.not_found('call')
  elseif not call.completion then
    return Replies.conflict('Only a deferred call that has started takes a report.')
  end

  local refused = call.completion.refused or {}
  local is_known = #refused >= MAX_REASONS
  for _, digest in ipairs(refused) do
    is_known = is_known or digest == args.digest
  end
  if not is_known then
    call.completion.refused, refused[#refused + 1] = refused, args.digest
    Changes.save_call(call)
    Changes.emit_call(call, 'call.report_refused', { reason = args.reason })
    Changes.flush()
  end
  return Replies.call_row(call.id)
end
