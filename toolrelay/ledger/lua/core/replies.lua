-- What scripts send back, in the forms that the Python side reads.

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Replies = {}

-- A page ends with the row that takes it past this size.
Replies.PAGE_BYTES = 512 * 1024

-- About how many bytes a reply is.
function Replies.size(reply)
  if type(reply) ~= 'table' then
    return type(reply) == 'string' and #reply or 0
  end
  local bytes = 0
  for _, part in ipairs(reply) do
    bytes = bytes + Replies.size(part)
  end
  return bytes
end

function Replies.json(answer)
  return cjson.encode(answer)
end

-- A call's state, for a worker. `stale` says that the worker's command changed nothing.
function Replies.call_state(call, stale)
  call = call or {}
  return Replies.json({
    status = call.status,
    waiting_for = call.waiting_for,
    in_doubt = call.in_doubt,
    stale = stale == true,
  })
end

-- scripts.py raises these two replies as NotFound and Conflict.
function Replies.not_found(what)
  return cjson.encode({ not_found = what })
end

function Replies.conflict(why)
  return cjson.encode({ conflict = why })
end

-- For a run that is done and small: at most how many bytes it has. Its reader then takes its keys
-- straight from Redis, which costs a tenth of passing them through Lua: see history/whole_runs.py.
function Replies.size_if_small(run)
  local bytes = Changes.is_done(run) and run.written_bytes and run.written_bytes + run.transcript_bytes
  return bytes and bytes <= Replies.PAGE_BYTES and bytes
end

-- codec.py reads these two rows.
function Replies.run_row(id)
  return Db.call('HMGET', Keys.run .. id, 'state', 'output', 'metadata')
end

function Replies.call_row(id)
  local run_id, key = Records.split_id(id)
  local row = Db.call(
    'HMGET', Keys.run .. run_id,
    'call:' .. key, 'arguments:' .. key, 'result:' .. key, 'traceback:' .. key, 'preview:' .. key
  )
  local said = Db.call('HMGET', Keys.transcript .. run_id, 'content:' .. key, 'files:' .. key)
  table.insert(row, 4, said[1])
  row[7] = said[2]
  return row
end

return Replies
