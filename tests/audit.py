"""Checks on a Redis that hold whatever was done to it."""

import json

import redis

RUN_KEYS = ("tr:run:", "tr:transcript:", "tr:events:")


def keys_without_expiry(client: redis.Redis):
    """The keys that would stay for ever although their run has ended, or is gone."""
    return json.loads(client.eval(_LEAKS, 0, *RUN_KEYS)) or []


# One script, so that it sees one moment of a ledger that is in use.
_LEAKS = """#!lua flags=no-writes
local function owner(key)
  for _, prefix in ipairs(ARGV) do
    if string.sub(key, 1, #prefix) == prefix then return string.sub(key, #prefix + 1) end
  end
  if string.find(key, '^tr:idempotency:') then return redis.call('HGET', key, 'run') end
  if string.find(key, '^tr:dedupe:') then
    local entry = cjson.decode(redis.call('GET', key))
    for _, each in ipairs({ entry, unpack(entry.earlier or {}) }) do
      entry.owner = entry.owner or each.outcome and each.outcome.in_doubt and each.source
    end
    return string.match(entry.owner or 'nobody', '^[^.]+')
  end
  if string.find(key, '^tr:folder:') then return nil end -- An orchestrator deletes these.
  return string.match(key, '(run_%x+)')
end
local leaks = {}
for _, key in ipairs(redis.call('KEYS', 'tr:*')) do
  local id = owner(key)
  if id and redis.call('PTTL', key) == -1 then
    local state = redis.call('HGET', 'tr:run:' .. id, 'state')
    local run = state and cjson.decode(state)
    if not run or (run.ended_at and run.live == 0 and run.pending == 0 and not run.agents) then
      table.insert(leaks, key)
    end
  end
end
return cjson.encode(leaks)
"""
