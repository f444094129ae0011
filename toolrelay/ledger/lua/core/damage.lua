-- Reporting a record that is not as the scripts left it, as after an eviction or a stray command.
-- db.lua and records.lua find such records, and repair.lua ends the work that depended on them.

local Batch = require('batch')
local Keys = require('keys')

local Damage = {}

local REPORTS_KEPT = 20
local DAY = 86400000

-- A query cannot write, so it only passes over the record.
function Damage.report(record, why)
  if not Batch.writes or Batch.reported[record] then
    return
  end
  Batch.reported[record] = true
  -- These keys may be damaged too, and that must not stop the script.
  redis.pcall('INCR', Keys.damage_count)
  redis.pcall('LPUSH', Keys.damage, cjson.encode({ at = Batch.now, record = record, error = why }))
  redis.pcall('LTRIM', Keys.damage, 0, REPORTS_KEPT - 1)
  redis.pcall('PEXPIRE', Keys.damage, DAY)
end

function Damage.count()
  return tonumber(redis.pcall('GET', Keys.damage_count)) or 0
end

return Damage
