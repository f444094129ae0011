-- A person answers a call's question. The first answer wins, and repeating it changes nothing.
-- In:  id, tenant, outcome, digest (of the answer), by, and any person
-- Out: the call's row

local Batch = require('batch')
local Changes = require('changes')
local Journal = require('journal')
local Records = require('records')
local Replies = require('replies')
local Settle = require('settle')
local Webhooks = require('webhooks')

return function(args)
  local call = Records.find_call(args)
  if not call then
    return Replies.not_found('call')
  elseif call.waiting_for == 'input' then
    call.decision = { revision = call.revision, at = Batch.now, digest = args.digest }
    call.decided_by, call.decided_by_person = args.by, args.person
    Changes.emit_call(call, 'call.decided', { answered = true, by = args.by, person = args.person })
    Webhooks.owe(Records.run_of(call))
    Journal.audit_call('answer', args, call)
    Settle.call(call, args.outcome, Records.last_attempt(call))
    Changes.flush()
  elseif (call.decision or {}).digest ~= args.digest then
    return Replies.conflict('This call is not waiting for an answer: it is ' .. call.status .. '.')
  end
  return Replies.call_row(call.id)
end
