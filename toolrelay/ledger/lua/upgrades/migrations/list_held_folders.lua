-- Before format 7, held folders were not listed by name.
-- In:  after (a cursor), except at first
-- Out: a list that holds the cursor to go on from, unless these were the last

local Db = require('db')
local Keys = require('keys')

return function(args)
  local scanned = Db.call('ZSCAN', Keys.folder_holds, args.after or '0', 'COUNT', 1000)
  for i = 1, #scanned[2], 2 do
    Db.call('ZADD', Keys.held_folders, 0, scanned[2][i])
  end
  return { scanned[1] ~= '0' and scanned[1] }
end
