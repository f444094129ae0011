-- In:  kinds (of storage)
-- Out: those for which a run or a call is ready to try again

local StorageWaits = require('storage_waits')

return function(args)
  local found = {}
  for _, kind in ipairs(args.kinds) do
    found[#found + 1] = StorageWaits.due(kind, 1)[1] and kind or nil
  end
  return found
end
