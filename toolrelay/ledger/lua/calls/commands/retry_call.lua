-- Run an ended call again as a new call of the same run, under the same idempotency key. The model
-- never hears of it. A call has one retry, so asking again gives the same one.
-- In:  id, tenant, by, and any of secrets, in_bulk (see repeats.lua)
-- Out: the new call's row

local Changes = require('changes')
local Db = require('db')
local Index = require('index')
local Journal = require('journal')
local Keys = require('keys')
local Limits = require('limits')
local Records = require('records')
local Replies = require('replies')
local SessionCalls = require('session_calls')
local Turns = require('turns')

return function(args)
  local call, run = Records.find_call(args)
  if not call then
    return Replies.not_found('call')
  elseif call.retried_by then
    return Replies.call_row(call.retried_by)
  elseif not call.ended_at then
    return Replies.conflict('This call has not ended: wait for it, or cancel it first.')
  elseif call.status == 'invalid' then
    return Replies.conflict('This call was invalid, and would be again: make a new one.')
  elseif not call.queue then
    return Replies.conflict('This call names no tool that could run it: make a new one.')
  elseif call.lingering then
    return Replies.conflict('The thread of its last attempt is still running: wait, or restart that worker.')
  elseif run.secrets == 'gone' and not args.secrets then
    return Replies.conflict("This run's secrets were deleted when it ended: give the retry new `secrets`.")
  elseif Db.call('EXISTS', Keys.tombstone .. run.id) == 1 then
    return Replies.not_found('call')
  end

  if args.secrets and not run.attached then
    run.secrets, Changes.of(run).fields.secrets = 'held', args.secrets
  end
  Journal.audit_call('retry', args, call)
  run.retries = (run.retries or 0) + 1
  local key = Index.lookup_key(call) .. '~' .. run.retries
  local retry = Turns.new_call(run, key, {
    tool_call_id = call.tool_call_id,
    tool = call.tool,
    iteration = call.iteration,
    queue = call.queue,
    version = call.version,
    queue_timeout = call.queue_timeout,
    screened = call.screened,
    max_batch = call.max_batch,
    session = call.session,
    idempotency_key = call.idempotency_key,
    approved = call.approved,
    edited = call.edited,
    decided_by = call.approved and call.decided_by,
    decided_by_person = call.approved and call.decided_by_person,
    asked_version = call.asked_version,
    edited_earlier = call.edited_earlier,
    background = true,
    retry_of = call.id,
    in_bulk = args.in_bulk,
  }, Index.take_positions(1))
  for _, name in ipairs({ 'arguments', 'preview', 'validated' }) do
    Changes.set_field(retry, name, Records.get_field(call, name) or nil)
  end
  Changes.of(run).fields['keys:0'] = (Db.call('HGET', Keys.run .. run.id, 'keys:0') or '') .. ' ' .. key
  call.retried_by = retry.id
  Changes.save_call(call)
  Changes.emit_call(retry, 'call.queued', { queue = retry.queue, retry_of = call.id })
  if retry.session then
    SessionCalls.begin(retry)
  else
    Limits.dispatch(retry)
  end
  Changes.flush()
  return Replies.call_row(retry.id)
end
