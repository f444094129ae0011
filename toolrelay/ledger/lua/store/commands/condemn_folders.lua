-- The second step. A folder that has been held or used since the first step is left alone.
-- In:  folders, each { name, the end of its hold, whether an archived run uses it }
-- Out: those that are now condemned

local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')

return function(args)
  local condemned = {}
  for _, found in ipairs(args.folders) do
    local folder, held_until, archived = unpack(found)
    if Db.call('ZSCORE', Keys.folder_holds, folder) == held_until then
      Folders.end_hold(folder)
      if not archived and Db.call('HEXISTS', Keys.folder_users, folder) == 0 then
        Db.call('SADD', Keys.condemned, folder)
        table.insert(condemned, folder)
      end
    end
  end
  return condemned
end
