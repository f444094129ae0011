-- Finding runs and calls. An index is one sorted set, ordered by its members' text:
-- `FACET|POSITION|ID`, where the position is the time of creation in microseconds, made unique.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Index = {}

Index.UNKNOWN_TOOL = '(unknown)'

-- In two halves, since '%d' may have only 32 bits and '%f' is slow.
function Index.position_at(microseconds)
  local low = microseconds % 1e8
  return string.format('%08d%08d', (microseconds - low) / 1e8, low)
end

-- The first of `count` positions, which come after all others even if the clock has gone back.
function Index.take_positions(count)
  local last = Batch.last_position or tonumber(Db.call('GET', Keys.last_position)) or 0
  local first = math.max(Batch.now_us, last + 1)
  Batch.last_position = first + count - 1
  return first
end

function Index.flush()
  if Batch.last_position then
    Db.call('SET', Keys.last_position, Index.position_at(Batch.last_position))
    Batch.last_position = nil
  end
end

-- A name that a model made up is never part of a key or a facet.
function Index.series_of(call)
  return call.version and call.tool or Index.UNKNOWN_TOOL
end

local function member_of(facet, record)
  return facet .. '|' .. record.position .. '|' .. record.id
end

-- A member's position and id.
function Index.parse(member)
  return string.match(member, '|(%d+)|([^|]+)$')
end

function Index.has(key, record, facet)
  return Db.call('ZSCORE', key, member_of(facet, record)) ~= false
end

function Index.add(key, record, facets)
  for i = 1, #facets do
    Db.postpone('ZADD', key, '0', member_of(facets[i], record))
  end
end

function Index.remove(key, record, facets)
  for i = 1, #facets do
    Db.postpone('ZREM', key, member_of(facets[i], record))
  end
end

function Index.count(key, facet)
  return Db.call('ZLEXCOUNT', key, '[' .. facet .. '|', '(' .. facet .. '}')
end

-- An operator's retry is found under the tool_call_id of the call that it repeats.
function Index.lookup_key(call)
  local _, key = Records.split_id(call.id)
  local tilde = string.find(key, '~', 2, true)
  return tilde and string.sub(key, 1, tilde - 1) or key
end

function Index.conversation_facet(id)
  return 'conversation:' .. redis.sha1hex(id)
end

function Index.customer_facet(customer)
  return customer and 'customer:' .. Records.digest(customer)
end

-- It grows by the answer when the run ends, so the shorter form finds the run at any time.
function Index.history_facet(asked, answer)
  return asked and 'asked:' .. asked .. (answer or '')
end

-- A record has the first kind of facet for life, 'open' until it ends, and then the second kind.
-- Success has no facet: it is the common case, and is found as quickly under the others.
function Index.run_facets(run)
  local conversation = Index.conversation_facet(run.conversation_id)
  local facets = { 'all', 'tenant:' .. run.tenant, conversation, Index.customer_facet(run.customer) }
  local origin = Records.origin_id(run)
  facets[#facets + 1] = origin and 'from:' .. origin
  facets[#facets + 1] = Index.history_facet(run.asked_digest, run.answer_digest)
  return facets
end

function Index.ended_run_facets(run)
  return { run.status ~= 'completed' and 'status:' .. run.status or nil }
end

function Index.call_facets(call, run)
  local tool, id = 'tool:' .. Index.series_of(call), 'id:' .. Index.lookup_key(call)
  return { 'all', 'tenant:' .. run.tenant, tool, id, run.customer and Index.customer_facet(run.customer) }
end

function Index.ended_call_facets(call)
  local facets = { call.status ~= 'succeeded' and 'status:' .. call.status or nil }
  if Records.FAILURES[call.status] then
    table.insert(facets, 'failed')
    table.insert(facets, 'failed:' .. Index.series_of(call))
  end
  if call.in_doubt and not call.duplicate_of then
    table.insert(facets, 'doubt')
  end
  return facets
end

return Index
