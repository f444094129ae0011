-- Take the turn to have Redis's files rewritten. `rewrite_owed` counts the erasures that wait for
-- that, and nobody gets a turn while `rewrite_pause` exists.
-- In:  hold (for how long the turn lasts)
-- Out: a list that holds that count, if it is the caller's turn

local Db = require('db')
local Keys = require('keys')

return function(args)
  local owed = Db.call('GET', Keys.rewrite_owed)
  return { owed and Db.call('SET', Keys.rewrite_pause, 1, 'NX', 'PX', args.hold) and owed or nil }
end
