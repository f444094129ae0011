-- A customer's folders that no run has, such as uploads. Each is held: see store/folders.lua.
-- In:  scope, cursor
-- Out: some of them, and the next cursor

local Db = require('db')
local Keys = require('keys')

return function(args)
  local scanned = Db.call('ZSCAN', Keys.folder_holds, args.cursor, 'MATCH', args.scope .. '/*', 'COUNT', 1000)
  local folders = {}
  for i = 1, #scanned[2], 2 do
    folders[#folders + 1] = scanned[2][i]
  end
  return { folders, scanned[1] ~= '0' and scanned[1] }
end
