-- Say whether a call took effect: one in doubt, or one that failed after it had started.
-- For a repeat, this is said of the call that it repeats, even if that call has expired.
-- In:  id, tenant, happened, by, note
-- Out: the call's row

local Changes = require('changes')
local Doubts = require('doubts')
local Journal = require('journal')
local Records = require('records')
local Replies = require('replies')
local Webhooks = require('webhooks')

local function is_open(call)
  return call.in_doubt or (call.remembered_under and not call.resolution)
end

local function resolved_otherwise(call)
  return Replies.conflict('This doubt was already resolved the other way, by ' .. call.resolution.by .. '.')
end

return function(args)
  local call = Records.find_call(args)
  if not call then
    return Replies.not_found('call')
  end

  if is_open(call) then
    local source = call.duplicate_of and Records.load_call(call.duplicate_of)
    local resolution = { happened = args.happened, by = args.by, note = args.note }
    if source and is_open(source) then
      Doubts.resolve(source, resolution)
    elseif source and source.resolution and source.resolution.happened ~= args.happened then
      return resolved_otherwise(source)
    end
    if is_open(call) then
      Doubts.resolve(call, resolution)
    end
    Webhooks.owe(Records.run_of(call))
    Journal.audit_call('resolve', args, call)
    Changes.flush()
  elseif not call.resolution then
    return Replies.conflict('This call is not in doubt.')
  elseif call.resolution.happened ~= args.happened then
    return resolved_otherwise(call)
  end
  return Replies.call_row(call.id)
end
