-- List a worker for one more lease.
-- In:  name, stuck, waits (for how many replicas)
-- Out: whether it is still listed

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

return function(args)
  local stored = Db.call('HGET', Keys.workers, args.name)
  local offer = (Db.decode(stored) or {}).offer
  -- A worker whose listing or offer is lost registers again, which puts them back.
  if not offer or Db.call('HEXISTS', Keys.offers, offer) == 0 or Db.call('EXISTS', Keys.definitions) == 0 then
    return false
  end
  local listing = string.gsub(stored, '"stuck":%d+', '"stuck":' .. args.stuck, 1)
  listing = string.gsub(listing, '"wait_replicas":%d+', '"wait_replicas":' .. args.waits, 1)
  if listing ~= stored then
    Db.call('HSET', Keys.workers, args.name, listing)
  end
  Deadlines.set('worker', args.name, Batch.now + Batch.lease)
  return true
end
