-- The job of a deferred call reports. The first report wins, and any other is a late result.
-- In:  id, tenant, outcome, digest (of the report); and by, unless the job's own token sent it
-- Out: the call's row

local Attempts = require('attempts')
local Changes = require('changes')
local Completions = require('completions')
local Db = require('db')
local Journal = require('journal')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

local MAX_REPORTS = 10

return function(args)
  local call, run = Records.find_call(args)
  if not call or Db.call('EXISTS', Keys.tombstone .. run.id) == 1 then
    return Replies.not_found('call')
  elseif not call.completion or call.waiting_for == 'input' then
    return Replies.conflict('Only a deferred call that has started can be completed.')
  end

  local heard = call.completion.heard or {}
  local is_repeat = #heard >= MAX_REPORTS
  for _, digest in ipairs(heard) do
    is_repeat = is_repeat or digest == args.digest
  end
  if is_repeat then
    return Replies.call_row(call.id)
  end

  call.completion.heard, heard[#heard + 1] = heard, args.digest
  Changes.save_call(call)
  if args.by then
    Journal.audit_call('complete', args, call)
  end
  if call.ended_at or heard[2] then
    Attempts.keep_late_result(call, #call.attempts, args.outcome)
  elseif call.status == 'running' then
    Completions.keep_early(call, args.outcome)
  else
    Completions.settle(call, args.outcome)
  end
  Changes.flush()
  return Replies.call_row(call.id)
end
