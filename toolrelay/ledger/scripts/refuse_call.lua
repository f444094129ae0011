#!lua flags=allow-oom
-- End a ready call without running it.
-- In:  id, revision, outcome
-- Out: its standing
-- uses: settle

local call = load_call(args.id)
if not call or not is_ready(call) or (call.revision or 0) ~= args.revision then
  return standing(call, true)
end
settle(call, args.outcome)
return standing(call)
