-- For a worker whose version of a tool is not the call's.
-- In:  id
-- Out: the call's policy, and whether a live worker has its version

local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local call, run = Records.load_call(args.id)
  if not call then
    return { false, false }
  end
  local version = call.tool .. '@' .. call.version
  local policy = Db.call('HGET', Keys.run .. run.id, 'policy:' .. version)
  local searched = {}
  for _, worker in ipairs(Catalog.listings()) do
    if worker.offer and not searched[worker.offer] then
      searched[worker.offer] = true
      if string.find(Db.call('HGET', Keys.offers, worker.offer) or '', '"' .. version .. '"', 1, true) then
        return { policy, true }
      end
    end
  end
  return { policy, false }
end
