-- Before format 7, erasures were kept in Redis. Each goes to the database through the journal, since
-- the process that migrates may be a worker. An open one then searches for its runs again.
-- In:  after (a cursor), except at first
-- Out: a list that holds the cursor to go on from, unless these were the last

local Db = require('db')
local Journal = require('journal')
local Keys = require('keys')

local function move(id)
  local function set(name)
    return Keys.erasing .. name .. ':' .. id
  end

  local stored = Db.call('HMGET', Keys.erasure .. id, 'wanted', 'at', 'completed_at', 'runs', 'files')
  local wanted = Db.decode(stored[1])
  if wanted then
    -- These may be the forks of runs that have gone, which no search would find.
    local runs, folders = wanted.older_than and {} or Db.call('SMEMBERS', set('todo')), {}
    for _, folder in ipairs(Db.call('SMEMBERS', set('folders'))) do
      local writer = string.match(folder, '[^/]*$')
      folders[folder] = not wanted.older_than and Db.call('SISMEMBER', set('done'), writer) == 1
    end
    Journal.append('erasure', {
      id = id,
      wanted = wanted,
      created_at = tonumber(stored[2]),
      completed_at = tonumber(stored[3]),
      progress = {
        erased = tonumber(stored[4]) or Db.call('SCARD', set('done')),
        files = tonumber(stored[5]),
        runs = runs[1] and runs,
        folders = next(folders) and folders,
      },
    })
  end
  Db.call('UNLINK', Keys.erasure .. id, set('todo'), set('done'), set('folders'))
  Db.call('ZREM', Keys.erasures, id)
end

return function(args)
  local scanned = Db.call('SCAN', args.after or '0', 'MATCH', Keys.erasure .. '*', 'COUNT', 2000)
  for _, key in ipairs(scanned[2]) do
    move(string.sub(key, #Keys.erasure + 1))
  end
  return { scanned[1] ~= '0' and scanned[1] }
end
