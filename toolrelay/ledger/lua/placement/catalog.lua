-- The workers that are alive, and the tools that they offer. Each thing is stored once, however
-- many workers have it:
--
--   Keys.definitions    a tool's definition, by its digest
--   Keys.offers         an offer, by its digest: a JSON object from `TOOL@VERSION` to a definition's digest
--   Keys.workers        a worker's listing, by its name. It holds the digest of the worker's offer
--   Keys.queue_offers   { at, offer } by queue: its last known tools, for when it has no worker

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')

local Catalog = {}

local TIDY_AFTER = 60000

-- A time, not a counter: a Redis that starts afresh must not repeat a revision that is cached.
function Catalog.touch()
  Db.call('SET', Keys.catalog_revision, string.format('%.0f', Batch.now_us))
  Deadlines.ensure('catalog', '', Batch.now + TIDY_AFTER)
end

function Catalog.revision()
  return tonumber(Db.call('GET', Keys.catalog_revision)) or 0
end

-- Both map digests to JSON text.
function Catalog.store(offers, definitions)
  for digest, offer in pairs(offers) do
    Db.call('HSET', Keys.offers, digest, offer)
  end
  for digest, definition in pairs(definitions) do
    if Db.call('HGET', Keys.definitions, digest) ~= definition then
      Db.call('HSET', Keys.definitions, digest, definition)
    end
  end
end

function Catalog.remember_queue(queue, offer, at)
  Db.call('HSET', Keys.queue_offers, queue, cjson.encode({ at = at, offer = offer }))
  Db.call('HSETNX', Keys.queues, queue, '{}')
end

-- `args` has `offers` and `definitions`, and `queues`, which maps each queue to its offer's digest.
function Catalog.publish(args)
  Catalog.store(args.offers, args.definitions)
  for queue, offer in pairs(args.queues) do
    Catalog.remember_queue(queue, offer, Batch.now)
  end
  Catalog.touch()
end

-- The objects in a hash, without any that is damaged.
local function decoded_values(key)
  local values = {}
  for _, text in ipairs(Db.call('HVALS', key)) do
    values[#values + 1] = Db.decode(text)
  end
  return values
end

function Catalog.listings()
  return decoded_values(Keys.workers)
end

function Catalog.drop_worker(name)
  Deadlines.clear('worker', name)
  if Db.call('HDEL', Keys.workers, name) == 1 then
    Catalog.touch()
  end
end

local function keep_only(key, used)
  for _, digest in ipairs(Db.call('HKEYS', key)) do
    if not used[digest] then
      Db.call('HDEL', key, digest)
    end
  end
end

-- Delete the offers and definitions that no worker and no queue has any more.
function Catalog.drop_unused()
  local offers, definitions = {}, {}
  for _, holders in ipairs({ Catalog.listings(), decoded_values(Keys.queue_offers) }) do
    for _, holder in ipairs(holders) do
      offers[holder.offer or ''] = true
    end
  end
  keep_only(Keys.offers, offers)
  for _, offer in ipairs(decoded_values(Keys.offers)) do
    for _, digest in pairs(offer) do
      definitions[digest] = true
    end
  end
  keep_only(Keys.definitions, definitions)
end

return Catalog
