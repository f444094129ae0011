-- In:  nonce, kind, values; for events also at (how many came before, so that a replay adds none)

local Changes = require('changes')
local Db = require('db')
local Restoring = require('restoring')

return function(args)
  local key = Restoring.staged(args.nonce, args.kind)
  if args.kind ~= 'events' then
    Changes.write_all('HSET', key, args.values)
  elseif Db.call('LLEN', key) == args.at then
    Changes.write_all('RPUSH', key, args.values)
  end
  Db.call('PEXPIRE', key, Restoring.TIME_LIMIT)
end
