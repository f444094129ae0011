-- Deleting a run whose retention has ended, that the archive has, or that is erased.

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Fields = require('fields')
local Folders = require('folders')
local Index = require('index')
local Keys = require('keys')
local LateResults = require('late_results')
local Records = require('records')
local Toolsets = require('toolsets')

local Purge = {}

local PURGE_BATCH = 1000
local AUTOMATIC_KEY_LIFE = 3600000

-- The key goes on standing for its run. `key_life` is given where the archive now has the key too.
local function keep_idempotency_key(run, key_life)
  local life = run.automatic_key and AUTOMATIC_KEY_LIFE or run.request_digest and key_life or math.huge
  local expires_at = Deadlines.get('purge', run.id) or Batch.now + run.retention
  Db.call('PEXPIREAT', Keys.idempotency .. run.idempotency, math.min(expires_at, Batch.now + life))
end

-- Everything but the run's own hash and its calls' index entries.
local function remove_traces(run, folders, name, why, key_life)
  Index.remove(Keys.run_index, run, Index.run_facets(run))
  Index.remove(Keys.run_index, run, Index.ended_run_facets(run))
  if not run.restored then
    Toolsets.release(run)
  end
  Folders.count_user(folders, -1)
  if name and Db.call('GET', Keys.request_name .. name) == run.id then
    Db.call('UNLINK', Keys.request_name .. name)
  end
  Db.call('UNLINK', Keys.transcript .. run.id, Keys.events .. run.id, Keys.restore_token .. run.id,
    Keys.awaiting .. run.id)
  Db.call('ZREM', Keys.outbox, run.id)
  if not why then
    Folders.reconsider(folders)
  end
  if run.idempotency and why then
    keep_idempotency_key(run, key_life)
  elseif run.idempotency then
    Db.call('UNLINK', Keys.idempotency .. run.idempotency)
  end
  Deadlines.clear('purge', run.id)
end

local function forget_call(stored, run)
  local call = cjson.decode(stored)
  Index.remove(Keys.call_index, call, Index.call_facets(call, run))
  Index.remove(Keys.call_index, call, Index.ended_call_facets(call))
  if run.moving then
    LateResults.expect(call, run)
  end
end

-- Gives how many calls it went through. A long run takes several goes; from the first, its state
-- is under another name, so that no other script finds it.
-- `why` is 'archived' or 'erased', and nothing for a run that has expired.
function Purge.run(id, why, key_life)
  local hash = Keys.run .. id
  local stored = Db.call('HMGET', hash, 'state', 'purging', 'folders', 'request_name')
  local run, purged = Db.decode(stored[1] or stored[2]), 0
  if Fields.fault('run', run) then
    return 0 -- Its keys expire by themselves.
  end
  Batch.loaded[id], Batch.changes[id] = nil, nil
  run.moving = run.moving or why == 'archived'

  while run.iterations >= 0 and purged < PURGE_BATCH do
    for key in Records.call_keys(run, run.iterations) do
      pcall(forget_call, Db.call('HGET', hash, 'call:' .. key), run) -- One that is damaged is passed over.
      purged = purged + 1
    end
    run.iterations = run.iterations - 1
  end

  if stored[1] then
    remove_traces(run, stored[3], stored[4], why, key_life)
  end
  if run.iterations < 0 then
    Db.call('UNLINK', hash)
  else
    Db.call('HSET', hash, 'purging', cjson.encode(run))
    Db.call('HDEL', hash, 'state')
    Deadlines.set('purge', id, Batch.now)
  end
  return purged
end

return Purge
