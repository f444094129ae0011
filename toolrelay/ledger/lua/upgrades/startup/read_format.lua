-- Out: the earlier format that the data is in, or nothing; 1 if the format has been set; the ids of the
--      store and the database, by kind; the workers that are listed; the count of running calls; and the
--      milliseconds since the last sweep

local Batch = require('batch')
local Db = require('db')
local Format = require('format')
local Keys = require('keys')
local OldWorkers = require('old_workers')

return function()
  local stored, swept_at = Format.stored(), tonumber(Db.call('HGET', Keys.sweep, 'at'))
  return {
    Format.earlier(stored),
    stored == Format.CURRENT,
    Db.call('HGETALL', Keys.storage),
    OldWorkers.listed(),
    OldWorkers.count_running(),
    Batch.now - (swept_at or 0),
  }
end
