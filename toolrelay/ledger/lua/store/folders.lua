-- How long the folders of the store are kept. A folder has all that one run wrote, or one upload.
-- It stays for as long as any of these is true:
--
--   a run in Redis uses it     `Keys.folder_users` counts them
--   it is held until a time    as for an upload
--   an archived run uses it    the database knows
--
-- When a hold ends, an orchestrator asks the database, and then condemns the folder or forgets the
-- hold. A condemned folder can no longer be held, so no run takes a file that is about to go.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')

local Folders = {}

-- `Keys.folder_holds` has the held folders by the end of their hold. `Keys.held_folders` has them
-- by name, so that an erasure finds a customer's.
function Folders.hold(folder, milliseconds)
  Db.call('ZADD', Keys.folder_holds, 'GT', Batch.now + milliseconds, folder)
  Db.call('ZADD', Keys.held_folders, 0, folder)
end

function Folders.end_hold(folder)
  Db.call('ZREM', Keys.folder_holds, folder)
  Db.call('ZREM', Keys.held_folders, folder)
end

-- Like `hold`, but it also shortens a longer one.
function Folders.replace_hold(folder, milliseconds)
  Folders.end_hold(folder)
  Folders.hold(folder, milliseconds)
end

function Folders.use(run, folders)
  local hash = Keys.run .. run.id
  local used, added = Db.call('HGET', hash, 'folders') or '', {}
  for _, folder in ipairs(folders) do
    if not string.find(used, folder, 1, true) then
      added[#added + 1] = ' ' .. folder
      Db.call('HINCRBY', Keys.folder_users, folder, 1)
    end
  end
  if added[1] then
    Db.call('HSET', hash, 'folders', used .. table.concat(added))
  end
end

-- `used` is the field `folders` of a run that is leaving Redis, or coming back.
function Folders.count_user(used, change)
  for folder in string.gmatch(used or '', '%S+') do
    if Db.call('HINCRBY', Keys.folder_users, folder, change) <= 0 then
      Db.call('HDEL', Keys.folder_users, folder)
    end
  end
end

-- Have them looked at, since the run that used them is gone for good.
function Folders.reconsider(used)
  for folder in string.gmatch(used or '', '%S+') do
    Folders.hold(folder, 0)
  end
end

-- Only a file that is listed here may be passed to one of the run's tools.
function Folders.give_files(run, files)
  for _, file in ipairs(files) do
    Changes.of(run).fields['file:' .. file.id] = cjson.encode(file)
  end
end

return Folders
