-- Retire a queue and its last known tools.
-- In:  queue
-- Out: not_found, or conflict while it has a worker or calls

local Catalog = require('catalog')
local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')
local State = require('state')

return function(args)
  local queue = args.queue
  if Db.call('HEXISTS', Keys.queues, queue) == 0 then
    return Replies.not_found('queue')
  end
  for _, worker in ipairs(Catalog.listings()) do
    for _, served in ipairs(worker.queues or {}) do
      if served == queue then
        return Replies.conflict('This queue has a live worker: stop it first.')
      end
    end
  end
  local ready = Db.call('EXISTS', Keys.ready .. queue) > 0
  if ready or (Db.call('HGET', Keys.running, queue) or '0') ~= '0' then
    return Replies.conflict('This queue has calls under way: let them end, or cancel them.')
  end

  for _, hash in ipairs({ Keys.queue_offers, Keys.running }) do
    Db.call('HDEL', hash, queue)
  end
  State.delete('queues', queue)
  Catalog.touch()
end
