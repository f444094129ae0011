-- Which of these failed calls has a later turn asked for again? They may be archived.
-- In:  calls, each { id, iteration, position, fingerprint } and any context_digest
-- Out: the ids of those calls

local Unfinished = require('unfinished')

return function(args)
  local ids = {}
  for _, call in ipairs(args.calls) do
    if Unfinished.is_superseded(Unfinished.read(call), Unfinished.turn_of(call), call.position) then
      ids[#ids + 1] = call.id
    end
  end
  return ids
end
