-- Record an erasure's progress, and give it more to do.
-- In:  id, and any of found (runs to erase), done (runs), folders, cleared (folders), files (a count)
-- Out: some runs that are still to be erased, and some folders that are still to be cleared

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')

local BATCH = 100

return function(args)
  local function set(name)
    return Keys.erasing .. name .. ':' .. args.id
  end

  if not Db.call('ZSCORE', Keys.erasures, args.id) then
    return { {}, {} }
  end
  for _, id in ipairs(args.done or {}) do
    Db.call('SMOVE', set('todo'), set('done'), id)
  end
  for _, id in ipairs(args.found or {}) do
    if Db.call('SISMEMBER', set('done'), id) == 0 then
      Db.call('SADD', set('todo'), id)
    end
  end
  Changes.write_all('SADD', set('folders'), args.folders or {})
  if args.cleared and Db.call('SREM', set('folders'), args.cleared) == 1 then
    Db.call('HINCRBY', Keys.erasure .. args.id, 'files', args.files)
  end
  return { Db.call('SRANDMEMBER', set('todo'), BATCH), Db.call('SRANDMEMBER', set('folders'), BATCH) }
end
