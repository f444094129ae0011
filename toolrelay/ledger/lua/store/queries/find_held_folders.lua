-- A customer's folders that no run has, such as uploads. Each is held: see store/folders.lua.
-- In:  scope, limit; after (a folder), except at first
-- Out: the next of them, in order

local Db = require('db')
local Keys = require('keys')

return function(args)
  local after, beyond = '(' .. (args.after or args.scope .. '/'), '(' .. args.scope .. '/~'
  return Db.call('ZRANGE', Keys.held_folders, after, beyond, 'BYLEX', 'LIMIT', 0, args.limit)
end
