-- In:  kinds (of storage)
-- Out: those to which a write has failed within the last lease

local Db = require('db')
local Keys = require('keys')

return function(args)
  local found = {}
  for _, kind in ipairs(args.kinds) do
    found[#found + 1] = Db.call('EXISTS', Keys.failed_write .. kind) == 1 and kind or nil
  end
  return found
end
