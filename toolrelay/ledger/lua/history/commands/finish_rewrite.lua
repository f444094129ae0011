-- An erasure that came during the rewrite is still owed another, after the pause.
-- In:  owed (what claim_rewrite.lua gave), pause

local Db = require('db')
local Keys = require('keys')

return function(args)
  if Db.call('GET', Keys.rewrite_owed) == args.owed then
    Db.call('DEL', Keys.rewrite_owed)
  end
  Db.call('SET', Keys.rewrite_pause, 1, 'PX', args.pause)
end
