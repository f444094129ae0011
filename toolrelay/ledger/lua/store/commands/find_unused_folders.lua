-- The first step of deleting folders: see store/folders.lua.
-- Out: the folders whose holds have ended and that no run in Redis uses, each with its hold's end;
--      and the folders that are already condemned

local Batch = require('batch')
local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')

local BATCH = 200

return function()
  local due = Db.call('ZRANGE', Keys.folder_holds, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, BATCH, 'WITHSCORES')
  local unused = {}
  for i = 1, #due, 2 do
    if Db.call('HEXISTS', Keys.folder_users, due[i]) == 1 then
      Folders.end_hold(due[i])
    else
      table.insert(unused, { due[i], due[i + 1] })
    end
  end
  return { unused, Db.call('SRANDMEMBER', Keys.condemned, BATCH) }
end
