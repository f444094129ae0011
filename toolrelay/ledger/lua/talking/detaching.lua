-- A detached call goes on while the model does. The model is told that the call has not ended, and
-- gets its result through the run's inbox.

local Changes = require('changes')
local Deadlines = require('deadlines')
local Inbox = require('inbox')
local Records = require('records')
local Transcript = require('transcript')
local Unfinished = require('unfinished')

local Detaching = {}

local STATES = {
  approval = "is waiting for a person's approval, and has not run",
  input = "is waiting for a person's answer",
}

local function notice(call, key)
  return 'This call ' .. (STATES[call.waiting_for] or 'is still running') .. '. You will be given its result when '
    .. 'it comes, so do not make the call again, ask for the result or guess it. Meanwhile, reply to the user or do '
    .. 'other work. If the call is no longer wanted, stop it with toolrelay_cancel_call. Its tool_call_id is '
    .. key .. '.'
end

function Detaching.clear_timer(call)
  if call.will_detach then
    call.will_detach = nil
    Deadlines.clear('detach', call.id)
  end
end

-- Does nothing unless the next turn waits for this call. The caller wakes the run.
function Detaching.detach(call, run)
  if call.ended_at or call.background or call.detached or run.ended_at then
    return
  end
  local _, key = Records.split_id(call.id)
  Detaching.clear_timer(call)
  call.detached = true
  run.open, run.detached, run.direct = run.open - 1, (run.detached or 0) + 1, nil
  Transcript.write(run, 'detached:' .. key, notice(call, key))
  Transcript.offer_own_tools(run)
  Unfinished.follow(call, run)
  Changes.save_call(call)
  Changes.emit_call(call, 'call.detached', {})
end

-- A user has written, so the last turn waits for nothing more.
function Detaching.detach_open(run)
  run.stopping = nil
  for key in Records.call_keys(run, run.iterations) do
    local call = run.open > 0 and Records.load_call(run.id .. '.' .. key)
    if call then
      Detaching.detach(call, run)
    end
  end
end

-- The next turn waits for this detached call to stop, so that the model learns what became of it.
function Detaching.wait_for_stop(call, run)
  run.stopping = run.stopping or {}
  run.stopping[call.id] = true
end

-- Put the call's result in the inbox.
function Detaching.deliver(call, run)
  run.detached = (run.detached or 0) > 1 and run.detached - 1 or nil
  if run.stopping then
    run.stopping[call.id] = nil
    run.stopping = next(run.stopping) and run.stopping or nil
  end
  Inbox.add(run, cjson.encode(call.tool_call_id))
end

-- The detached calls that have not ended, oldest turn first.
function Detaching.under_way(run)
  local calls = {}
  for iteration = run.iterations, 1, -1 do
    local place = 1
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call and call.detached and not call.ended_at then
        table.insert(calls, place, call)
        place = place + 1
      end
    end
    if #calls >= run.detached then
      break
    end
  end
  return calls
end

return Detaching
