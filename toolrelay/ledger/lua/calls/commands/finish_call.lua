-- A worker reports an attempt. If the sweep ended it first, the outcome is only a late result.
-- In:  id, token, outcome, lingering
-- Out: the call's state

local Attempts = require('attempts')
local CachedCalls = require('cached_calls')
local Changes = require('changes')
local LateResults = require('late_results')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local call = Records.load_call(args.id)
  local attempt, number = Attempts.find(call, args.token)
  if not call and LateResults.receive(args.id, args.token, args.outcome) then
    return Replies.call_state(nil, true)
  elseif not attempt then -- A failover or a restore has undone its claim.
    if call and call.unclaimed ~= args.token then
      call.unclaimed = args.token
      Changes.save_call(call)
      Attempts.keep_late_result(call, nil, args.outcome)
    end
    return Replies.json({ status = call and call.status, stale = true, unclaimed = true })
  end

  if not attempt.reported then
    attempt.reported = attempt.ended_at and 'late' or 'in_time'
    Changes.save_call(call)
    if attempt.ended_at then
      Attempts.keep_late_result(call, number, args.outcome)
    else
      call.crashes, call.group = nil, nil -- Its worker has outlived it: see isolation.lua.
      Attempts.finish(call, args.outcome, args.lingering)
      if call.cache then
        CachedCalls.reported(call, args.outcome)
      end
    end
  end
  return Replies.call_state(call, attempt.reported == 'late')
end
