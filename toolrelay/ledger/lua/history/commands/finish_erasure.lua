-- In:  id

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local KEPT = 30 * 86400000

return function(args)
  local hash, done = Keys.erasure .. args.id, Keys.erasing .. 'done:' .. args.id
  if Db.call('ZREM', Keys.erasures, args.id) == 1 then
    Db.call('HSET', hash, 'completed_at', Batch.now, 'runs', Db.call('SCARD', done))
    Db.call('PEXPIRE', hash, KEPT)
  end
  Db.call('UNLINK', done, Keys.erasing .. 'todo:' .. args.id, Keys.erasing .. 'folders:' .. args.id)
end
