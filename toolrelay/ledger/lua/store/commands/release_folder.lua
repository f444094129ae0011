-- For an erasure: end a folder's hold, and say whether it may go now.
-- In:  folder, erasure
-- Out: 1 if it belongs to one of the erased runs; 1 if a run in Redis uses it; the files that Redis holds

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  Db.call('ZADD', Keys.folder_holds, Batch.now + Batch.lease, args.folder)
  return {
    Db.call('SISMEMBER', Keys.erasing .. 'done:' .. args.erasure, string.match(args.folder, '[^/]*$')),
    Db.call('HEXISTS', Keys.folder_users, args.folder),
    math.floor(Db.call('HLEN', Keys.folder .. args.folder) / 2),
  }
end
