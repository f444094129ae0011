-- Extend leases. It checks tokens, not the clock: a lease holds until the sweep revokes it.
-- In:  leases, each { id, token, progress, returned }, and `worker` for a call that it has not yet claimed
-- Out: { cancelled, revoked }, two lists of tokens

local Batch = require('batch')
local Changes = require('changes')
local Deadlines = require('deadlines')
local Gaps = require('gaps')
local Records = require('records')
local Replies = require('replies')
local Slots = require('slots')

return function(args)
  local cancelled, revoked = {}, {}

  local function report(call, progress)
    local last = call.progress or {}
    if progress and (progress.message ~= last.message or progress.fraction ~= last.fraction) then
      call.progress = progress
      Changes.save_call(call)
      Changes.emit_call(call, 'call.progress', { message = progress.message, fraction = progress.fraction })
    end
  end

  local function note_taken_up(call, worker)
    if call and worker and Records.is_ready(call) and call.placed_on == worker then
      Slots.confirm(call)
      Deadlines.set('call', call.id, math.min(Batch.now + Batch.lease, call.queued_at + call.queue_timeout))
    end
  end

  for _, lease in ipairs(args.leases) do
    local call = Records.load_call(lease.id)
    local attempt = call and Records.last_attempt(call)
    if not attempt or attempt.token ~= lease.token then
      note_taken_up(call, lease.worker)
      table.insert(revoked, lease.token)
    elseif call.status == 'running' then
      Slots.confirm(call)
      if lease.returned and not attempt.returned then
        attempt.returned = true
        Changes.save_call(call)
      end
      -- While the tool runs, the lease ends at most one lease after its timeout. Otherwise a worker
      -- that is alive but stuck would keep the call for ever.
      local from = attempt.returned and Batch.now or math.min(Batch.now, Gaps.end_of(attempt.started_at, call.timeout))
      Deadlines.set('call', call.id, from + Batch.lease)
      report(call, lease.progress)
      if call.cancelling then
        table.insert(cancelled, lease.token)
      end
    elseif call.lingering then
      Deadlines.set('linger', call.id, Batch.now + Batch.lease)
    else
      table.insert(revoked, lease.token)
    end
  end
  return Replies.json({ cancelled = cancelled, revoked = revoked })
end
