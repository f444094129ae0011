-- Only in tests: fails any script after which a call has made a move that records/moves.py lacks.
-- It also fails one that takes a table from decoded.lua which decoding its text would not have given.
-- checked_moves.py puts this in the library, and fills in the table.

local Batch = require('batch')
local Decoded = require('decoded')
local Fields = require('fields')
local Records = require('records')
local Timers = require('timers')

local TABLE = [[@TABLE@]]

local CheckedMoves = {}

local allowed, states, batch, wrong

local function state_of(call)
  return Records.is_ready(call) and 'ready' or call.waiting_for or call.status
end

local function is_allowed(call, from, to)
  local moves = allowed.moves[from]
  -- Only a migration meets a call that waits for 'worker', as earlier formats had it.
  return from == to or from == 'worker'
    or moves and (moves[to] or allowed.anywhere[to] or call.completion and allowed.reported[to]
    or call.session and allowed.with_session[to])
end

local function check()
  for _, call in pairs(Batch.loaded) do
    if call.tool_call_id then
      local from, to = states[call] or 'new', state_of(call)
      states[call] = to
      wrong = wrong or not is_allowed(call, from, to) and 'from ' .. from .. ' to ' .. tostring(to)
    end
  end
end

local function is_same(kept, decoded)
  if type(kept) ~= 'table' or type(decoded) ~= 'table' then
    return cjson.encode(kept) == cjson.encode(decoded)
  end
  for _, fields in ipairs({ kept, decoded }) do
    for name in pairs(fields) do
      if not is_same(kept[name], decoded[name]) then
        return false
      end
    end
  end
  return true
end

local function watch()
  allowed = cjson.decode(TABLE)
  local take = Decoded.take
  function Decoded.take(text)
    local record = take(text)
    if record and not is_same(record, cjson.decode(text)) then
      error('A record was changed after it was written, and not saved: ' .. cjson.encode(record) .. ' ' .. text)
    end
    local fault = record and Fields.fault(record.tool_call_id and 'call' or 'run', record)
    return fault and error('A record was written that cannot be read back. ' .. fault) or record
  end
  local load_call = Records.load_call
  function Records.load_call(id)
    local was_loaded = Batch.loaded[id]
    local call, run = load_call(id)
    if not call then
      return
    elseif not was_loaded then
      states[call] = state_of(call)
    end
    return call, run
  end
  for kind, serve in pairs(Timers) do -- One sweep may serve several deadlines of a call.
    Timers[kind] = function(id)
      local work = serve(id)
      check()
      return work
    end
  end
end

function CheckedMoves.run(script, args)
  if not allowed then
    watch()
  end
  if batch ~= Batch.loaded then
    batch, states = Batch.loaded, {}
  end
  wrong = nil
  local reply = script(args)
  check()
  if wrong then
    error('A call moved ' .. wrong .. '. If it may, say so in records/moves.py and docs/architecture.md.')
  end
  return reply
end

return CheckedMoves
