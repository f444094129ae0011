-- Set the format, which shuts out the processes of earlier ones. No command or query runs until end_migration.lua.
-- In:  running, the count of running calls from before the caller looked for leases
-- Out: false if a worker has listed itself or claimed a call since then

local Catalog = require('catalog')
local Db = require('db')
local Format = require('format')
local Keys = require('keys')
local OldWorkers = require('old_workers')

return function(args)
  local stored = Format.stored()
  if not stored or stored == Format.CURRENT then
    return true
  elseif OldWorkers.listed()[1] or OldWorkers.count_running() > args.running then
    return false
  end
  Db.call('SET', Keys.migrating_from, stored, 'NX')
  Db.call('SET', Keys.format, Format.CURRENT)
  Db.call('DEL', Keys.format_1_offers, Keys.shared_formats)
  for _, name in ipairs(Db.call('HKEYS', Keys.workers)) do
    Catalog.drop_worker(name)
  end
  return true
end
