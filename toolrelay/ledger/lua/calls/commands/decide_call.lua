-- Approve or deny. The first decision wins, and repeating it changes nothing.
-- In:  id, tenant, approved, by, and any of revision, person, reason; with an edit also arguments,
--      and edited (their digest)
-- Out: the call's row

local Batch = require('batch')
local Changes = require('changes')
local Checkpoints = require('checkpoints')
local Journal = require('journal')
local Limits = require('limits')
local Records = require('records')
local Replies = require('replies')
local Settle = require('settle')
local Webhooks = require('webhooks')

return function(args)
  local call = Records.find_call(args)
  if not call then
    return Replies.not_found('call')
  end

  local last, revision = call.decision or {}, call.revision or 0
  local awaiting = call.status == 'awaiting_approval'

  if args.revision and args.revision ~= revision and (awaiting or args.revision ~= last.revision) then
    return Replies.conflict(string.format('This decision is about revision %d of the call, which is at '
      .. 'revision %d. Nothing was decided: read the call again.', args.revision, revision))
  end

  if not awaiting then
    if args.approved and call.approved and call.edited ~= args.edited then
      return Replies.conflict('This call was already approved, with other arguments.')
    elseif args.approved and call.approved or not args.approved and call.status == 'denied' then
      return Replies.call_row(call.id)
    end
    local state = call.approved and 'was already approved' or 'is ' .. call.status
    return Replies.conflict('This call is not awaiting approval: it ' .. state .. '.')
  end

  -- An approval that names no revision may be the first one sent again, and nobody saw this prompt.
  if args.approved and not args.revision and call.decision then
    return Replies.conflict(string.format('This call was approved before, and now asks again. Nothing was decided: '
      .. 'read what it asks, and approve that with its revision, which is %d.', revision))
  end

  call.decision = { revision = revision, at = Batch.now }
  call.decided_by, call.decided_by_person, call.revision = args.by, args.person, revision + 1
  Changes.emit_call(call, 'call.decided', {
    approved = args.approved,
    by = args.by,
    person = args.person,
    revision = revision,
    reason = args.reason,
    edited = args.edited and true,
  })
  Webhooks.owe(Records.run_of(call))
  Journal.audit_call(args.approved and 'approve' or 'deny', args, call, revision)
  if args.approved then
    call.approved, call.edited = true, args.edited
    Changes.set_field(call, 'arguments', args.arguments)
    if args.edited and call.checkpointed then -- It says how far the call came with other arguments.
      Checkpoints.delete(call)
    end
    Limits.dispatch(call)
  else
    local denial = Settle.with_reason('A person denied this call, so it was not run.', args.reason)
    Settle.call(call, Settle.verdict('denied', 'denied', denial))
  end
  Changes.flush()
  return Replies.call_row(call.id)
end
