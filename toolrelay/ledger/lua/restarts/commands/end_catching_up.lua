-- In:  behind (the mark that it has caught up with), server (the one on which it began to)

local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Restarts = require('restarts')

return function(args)
  if Restarts.read().behind == args.behind and args.server == Restarts.server() then
    Db.call('HDEL', Keys.storage, 'behind')
    Restarts.move_mark(args.behind)
    Restarts.note_compared()
    Deadlines.set('empty_cache', '', 0) -- It may have results that have been erased since.
  end
end
