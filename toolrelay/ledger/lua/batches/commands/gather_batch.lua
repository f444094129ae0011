-- The worker of a batch's leader asks for the other calls. They are placed in the leader's slot, once
-- there are enough or the leader has waited for long enough. Replaying the token gives the same calls.
-- In:  id, token, worker, max_size, max_wait
-- Out: { wait } for milliseconds to go, or { others }, a list of ids

local Batch = require('batch')
local Candidates = require('candidates')
local Limits = require('limits')
local Members = require('members')
local Placement = require('placement')
local Records = require('records')
local Replies = require('replies')
local Waiting = require('waiting')

return function(args)
  local leader = Records.load_call(args.id)

  local function others()
    local ids = {}
    for _, id in ipairs(Members.list(args.token)) do
      ids[#ids + 1] = id ~= args.id and id or nil
    end
    return Replies.json({ others = ids })
  end

  local function is_waiting(call)
    return call and (Records.is_ready(call) and not call.placed_on or call.waiting_for == 'limit' and not call.held_own)
  end

  if not (leader and leader.leads and leader.placed_on == args.worker) then
    return others()
  end

  -- Calls that a limit holds would only be held again, unless it has let the leader go.
  local has_place = Candidates.has_place(leader) and not Limits.is_paused(leader.tool)
  local kinds = has_place and { 'follower', 'held', 'in_lane' } or { 'follower', 'in_lane' }
  local most, found = math.min(args.max_size, leader.max_batch), 1
  for _, kind in ipairs(kinds) do
    found = found + Candidates.count(leader, kind)
  end
  local wait = math.min(leader.queued_at + args.max_wait - Batch.now, args.max_wait)
  if found < most and wait > 0 and not has_place then
    Candidates.keep_open(leader)
    return Replies.json({ wait = wait })
  end

  local size = 1
  Members.add(leader, args.token, size)
  for _, kind in ipairs(kinds) do
    for _, id in ipairs(size < most and Candidates.list(leader, kind, most - size) or {}) do
      local call = Records.load_call(id)
      if is_waiting(call) then
        size, call.queued_at = size + 1, Records.is_ready(call) and call.queued_at or Batch.now
        Waiting.vacate(call)
        Placement.share_slot(call, leader)
        Members.add(call, args.token, size)
      else
        Candidates.discard(leader, id)
      end
    end
  end
  Candidates.close(leader, leader.max_batch - most)
  return others()
end
