-- In:  last (the id of the last entry that the database has)

local Db = require('db')
local Keys = require('keys')
local Restarts = require('restarts')

return function(args)
  Db.call('XTRIM', Keys.journal, 'MINID', args.last)
  Db.call('XDEL', Keys.journal, args.last)
  Restarts.note_activity()
end
