-- In:  id, token, nonce, expires_at

local Changes = require('changes')
local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')
local Orphans = require('orphans')
local Records = require('records')
local Restoring = require('restoring')

return function(args)
  local holds = Db.call('GET', Keys.restore_token .. args.id) == args.token
  local wanted = holds and Db.call('EXISTS', Keys.run .. args.id) == 0
  for _, kind in ipairs({ 'run', 'transcript', 'events' }) do
    local staged = Restoring.staged(args.nonce, kind)
    if wanted and Db.call('EXISTS', staged) == 1 then
      Db.call('RENAME', staged, Keys[kind] .. args.id)
    else
      Db.call('UNLINK', staged)
    end
  end
  local run = wanted and Records.load_run(args.id)
  if run then
    run.restored = true
    Changes.save_run(run)
    if run.retained then
      Changes.retain(run, args.expires_at)
    else
      Changes.keep_while_under_way(run)
    end
    Folders.count_user(Db.call('HGET', Keys.run .. run.id, 'folders'), 1)
    Orphans.end_all(run)
  end
end
