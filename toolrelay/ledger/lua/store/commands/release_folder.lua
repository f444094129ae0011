-- For an erasure: end a folder's hold, and say whether it may go now.
-- In:  folder
-- Out: 1 if a run in Redis uses it; and how many of its files Redis holds

local Batch = require('batch')
local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')

return function(args)
  Folders.replace_hold(args.folder, Batch.lease)
  return {
    Db.call('HEXISTS', Keys.folder_users, args.folder),
    math.floor(Db.call('HLEN', Keys.folder .. args.folder) / 2),
  }
end
