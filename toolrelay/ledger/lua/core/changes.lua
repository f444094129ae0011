-- Writing runs, calls and events. A script changes the loaded tables and marks them with `save`.
-- When its batch ends, `flush` writes each once; a script that reads them back calls it first.

local Batch = require('batch')
local Damage = require('damage')
local Db = require('db')
local Deadlines = require('deadlines')
local Decoded = require('decoded')
local Index = require('index')
local Journal = require('journal')
local Keys = require('keys')
local Outbox = require('outbox')
local Records = require('records')
local Text = require('text')

local Changes = {}

local DAY = 86400000

function Changes.of(run)
  local found = Batch.changes[run.id]
  if not found then
    found = { calls = {}, fields = {}, events = {} }
    Batch.changes[run.id] = found
  end
  return found
end

function Changes.save_run(run)
  Changes.of(run)
end

function Changes.save_call(call)
  local id = call.id
  local changed = Batch.changes[Batch.run_ids[id]] or Changes.of(Records.run_of(call))
  changed.calls[id] = call
end

function Changes.set_field(call, name, value)
  local changed = Batch.changes[Batch.run_ids[call.id]] or Changes.of(Records.run_of(call))
  changed.fields[name .. ':' .. Batch.call_keys[call.id]] = value
end

function Changes.increment(key, field, by)
  local fields = Batch.increments[key]
  if fields then
    fields[field] = (fields[field] or 0) + by
  else
    Batch.increments[key] = { [field] = by }
  end
end

-- Like `increment`, for a count of things that come and go. Its field is deleted at zero.
-- The key is a hash or, with `kind` 'sorted', a sorted set.
function Changes.tally(key, field, by, kind)
  local fields = Batch.increments[key]
  if fields then
    fields[field] = (fields[field] or 0) + by
  else
    Batch.increments[key], Batch.tallies[key] = { [field] = by }, kind or 'hash'
  end
end

-- The JSON of these fields, each after a comma.
local function members(details)
  local text = ''
  for name, value in pairs(details) do
    text = text .. ',"' .. name .. '":' .. Text.json(value)
  end
  return text
end

local function append(run, text)
  local events = (Batch.changes[run.id] or Changes.of(run)).events
  events[#events + 1] = text
  if Batch.emitted then
    table.insert(Batch.emitted, { run.id, cjson.decode(text) })
  end
end

-- Add an event to the run's trace. It gets its `id`, `type` and `at` here.
function Changes.emit(run, type, details)
  run.events = run.events + 1
  append(run, '{"id":' .. Text.json(run.events) .. ',"type":"' .. type .. '","at":' .. Text.json(Batch.now)
    .. members(details) .. '}')
end

-- The same, with `call_id`, `tool_call_id`, `tool` and `iteration`.
function Changes.emit_call(call, type, details)
  local run, id = Records.run_of(call), call.tool_call_id
  -- A call's id holds nothing that JSON must escape, and usually ends in its tool_call_id.
  id = id == Batch.call_keys[call.id] and id or string.sub(cjson.encode(id), 2, -2)
  run.events = run.events + 1
  append(run, '{"id":' .. Text.json(run.events) .. ',"type":"' .. type .. '","at":' .. Text.json(Batch.now)
    .. ',"call_id":"' .. call.id .. '","tool_call_id":"' .. id .. '","tool":' .. Text.json(call.tool)
    .. ',"iteration":' .. Text.json(call.iteration) .. members(details) .. '}')
end

-- A signal only wakes waiters early, so an ACL that forbids it must not stop the script.
function Changes.signal(channel, subject)
  redis.pcall('PUBLISH', channel, subject)
end

function Changes.keys_of(run)
  local owned = { Keys.run .. run.id, Keys.transcript .. run.id, Keys.events .. run.id }
  owned[4] = run.idempotency and Keys.idempotency .. run.idempotency
  return owned
end

-- The sweep purges a run, with its index entries, when its retention ends. The keys' own expiry
-- comes later, and is for a Redis that no orchestrator sweeps any more.
function Changes.retain(run, expires_at)
  for _, key in ipairs(Changes.keys_of(run)) do
    Db.call('PEXPIREAT', key, expires_at + math.min(run.retention, DAY))
  end
  Deadlines.set('purge', run.id, expires_at)
end

function Changes.keep_while_under_way(run)
  for _, key in ipairs(Changes.keys_of(run)) do
    Db.call('PERSIST', key)
  end
  Deadlines.clear('purge', run.id)
end

-- Lua's `unpack` fails past about 8,000 values, and a batch may change more than that.
function Changes.write_all(command, key, values)
  local count = #values
  for first = 1, count, 1000 do
    Db.call(command, key, unpack(values, first, count < first + 1000 and count or first + 999))
  end
end

-- The run has ended, and so have its calls and all the work of its sub-agents.
function Changes.is_done(run)
  return run.ended_at and run.live == 0 and not run.agents
end

-- After an error or damage, a record is checked again when it is next loaded.
local function encode(record)
  local text = cjson.encode(record)
  if not (record.ended_at or next(Batch.reported)) then
    Decoded.keep(text, record)
  end
  return text
end

local function write_run(run, changed)
  local done = Changes.is_done(run)
  local idle = done and run.pending == 0 or nil
  local retention_changed = idle ~= run.retained
  run.retained = idle
  if run.ended_at then
    Outbox.add(run, changed.calls)
  end

  if run.secrets == 'held' and done then
    run.secrets, changed.fields.secrets = 'gone', nil
    Db.call('HDEL', Keys.run .. run.id, 'secrets')
  end

  local fields, count, bytes = { 'state', '' }, 2, 0
  for id, call in pairs(changed.calls) do
    local text = encode(call)
    fields[count + 1], fields[count + 2], count, bytes = 'call:' .. Batch.call_keys[id], text, count + 2, bytes + #text
    if run.restored then -- Lists have its other calls from the archive, where this one is now stale.
      Index.add(Keys.call_index, call, Index.call_facets(call, run))
      Index.add(Keys.call_index, call, call.ended_at and Index.ended_call_facets(call) or {})
    end
  end
  for name, value in pairs(changed.fields) do
    fields[count + 1], fields[count + 2], count, bytes = name, value, count + 2, bytes + #value
  end
  for i = 1, #changed.events do
    bytes = bytes + #changed.events[i]
  end
  run.written_bytes = run.written_bytes and run.written_bytes + bytes
  changed.state = encode(run)
  fields[2] = changed.state
  Changes.write_all('HSET', Keys.run .. run.id, fields)

  if changed.events[1] then
    Changes.write_all('RPUSH', Keys.events .. run.id, changed.events)
    Changes.signal(Keys.events_signal .. run.id, '')
  end
  if retention_changed and idle then
    Changes.retain(run, Batch.now + run.retention)
  elseif retention_changed then
    Changes.keep_while_under_way(run)
  end
end

local function write_count(key, field, by)
  if Batch.tallies[key] == 'sorted' then
    if by ~= 0 and tonumber(Db.call('ZINCRBY', key, by, field)) <= 0 then
      Db.call('ZREM', key, field)
    end
  elseif Db.call('HINCRBY', key, field, by) <= 0 and Batch.tallies[key] then
    Db.call('HDEL', key, field)
  end
end

function Changes.flush()
  for id, changed in pairs(Batch.changes) do
    local ok, why = pcall(write_run, Batch.loaded[id], changed)
    if not ok then
      Damage.report(id, tostring(why))
    end
  end
  for key, fields in pairs(Batch.increments) do
    for field, by in pairs(fields) do
      write_count(key, field, by)
    end
  end
  Index.flush()
  Journal.flush_usage()
  Db.flush()
  if Batch.runs_became_ready then
    Changes.signal(Keys.ready_signal, '')
  end
  Batch.changes, Batch.increments, Batch.runs_became_ready = {}, {}, false
end

return Changes
