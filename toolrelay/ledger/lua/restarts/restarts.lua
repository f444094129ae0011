-- Finding out whether Redis has lost writes, as when it was restored from a backup.
--
-- While there is work, the ledger moves a mark forward, and the database gets a copy. If the database's
-- mark is ever the later one, Redis is behind. These fields of Keys.storage keep track:
--
--   server    the Redis process that has been compared with the database
--   mark      a time. It moves only once Redis has been compared
--   active    something has happened since the mark last moved
--   behind    the database's mark, until the ledger has caught up: see history/catching_up.py

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

local Restarts = {}

-- Redis loads the library anew when it starts, so this is read once for each process.
local server

-- Where INFO is not allowed, a restart goes unnoticed until the marks are next compared.
function Restarts.server()
  if not server then
    local info = redis.pcall('INFO', 'server')
    server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or 'unknown'
  end
  return server
end

-- Gives { is_compared, mark, is_active, behind }.
function Restarts.read()
  local stored = Db.call('HMGET', Keys.storage, 'database', 'server', 'mark', 'active', 'behind')
  return {
    is_compared = not stored[1] or (stored[2] == Restarts.server() and not stored[5]),
    mark = tonumber(stored[3]) or 0,
    is_active = stored[4] ~= false,
    behind = tonumber(stored[5]),
  }
end

function Restarts.note_compared()
  Db.call('HSET', Keys.storage, 'server', Restarts.server())
end

function Restarts.note_activity()
  Db.call('HSET', Keys.storage, 'active', 1)
end

-- For a call that is not idempotent. Until Redis has been compared, it may have been made already.
function Restarts.allow_effect()
  if not Batch.allows_effects then
    local state = Restarts.read()
    if state.is_compared and not state.is_active then
      Restarts.note_activity()
    end
    Batch.allows_effects = state.is_compared
  end
  return Batch.allows_effects
end

function Restarts.move_mark(past)
  local mark = math.max(Batch.now, past + 1)
  Db.call('HSET', Keys.storage, 'mark', mark)
  Db.call('HDEL', Keys.storage, 'active')
  return mark
end

return Restarts
