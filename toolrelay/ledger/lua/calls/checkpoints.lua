-- The last checkpoint of an idempotent call, which its next attempt starts from. It is the tool's own
-- text and may hold secrets, so only a grant carries it, and it is deleted when the call ends.

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Checkpoints = {}

local function place_of(call)
  local run_id, key = Records.split_id(call.id)
  return Keys.run .. run_id, 'checkpoint:' .. key
end

function Checkpoints.read(call)
  return Db.call('HGET', place_of(call)) or nil
end

function Checkpoints.save(call, attempt, checkpoint)
  if not attempt.advanced then
    if checkpoint == Checkpoints.read(call) then
      return
    end
    call.checkpointed, attempt.advanced = true, true
    Changes.save_call(call)
  end
  local hash, field = place_of(call)
  Db.call('HSET', hash, field, checkpoint)
end

function Checkpoints.delete(call)
  call.checkpointed = nil
  Db.call('HDEL', place_of(call))
end

return Checkpoints
