-- Keep folders for a while, before they are written to or given to a new run.
-- In:  folders, milliseconds; with id, a run that uses them from now on if it exists;
--      with memory_share, refuse if Redis is fuller than that
-- Out: { condemned }, the folders for which it is too late; or { full }; or { erased }

local Changes = require('changes')
local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')
local Memory = require('memory')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local run, condemned = args.id and Records.load_run(args.id), {}
  if args.memory_share and Memory.is_over(args.memory_share) then
    return Replies.json({ full = true })
  elseif args.id and Db.call('EXISTS', Keys.tombstone .. args.id) == 1 then
    Folders.replace_hold(args.folders[1], 0)
    return Replies.json({ erased = true })
  elseif run then
    Folders.use(run, args.folders)
    Changes.save_run(run)
    return Replies.json({ condemned = condemned })
  end
  for _, folder in ipairs(args.folders) do
    if Db.call('SISMEMBER', Keys.condemned, folder) == 1 then
      table.insert(condemned, folder)
    else
      Folders.hold(folder, args.milliseconds)
    end
  end
  return Replies.json({ condemned = condemned })
end
