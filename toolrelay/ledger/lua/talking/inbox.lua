-- A run's inbox holds users' messages and the results of detached calls. Its items are numbered, and
-- are part of the transcript from the start, so no ending can lose one. A step reports how many it
-- has shown to the model.

local Changes = require('changes')
local RunState = require('run_state')
local Transcript = require('transcript')

local Inbox = {}

function Inbox.unread(run)
  return (run.received or 0) - (run.taken or 0)
end

function Inbox.has_unread_message(run)
  return run.last_message ~= nil and run.last_message.number > (run.taken or 0)
end

-- Make the run ready, unless its last turn still waits for something.
function Inbox.wake(run)
  if run.waiting_for == 'calls' then
    run.waiting_for = nil
  end
  if run.open == 0 and not run.stopping or run.failure then
    RunState.make_ready(run)
  end
end

-- `item` is JSON: a list of messages, or the tool_call_id of a result.
function Inbox.add(run, item)
  run.received = (run.received or 0) + 1
  Transcript.write(run, 'in:' .. run.received, item)
  Changes.save_run(run)
end

-- The request for the next turn had this many items.
function Inbox.take(run, count)
  if count > (run.taken or 0) then
    run.taken = count
    Transcript.write(run, 'took:' .. run.iterations + 1, tostring(count))
  end
  if run.last_message and not Inbox.has_unread_message(run) then
    run.heard_at, run.spoke, run.said = run.last_message.at, true, run.said or 'message' -- See repeats.lua.
  end
end

return Inbox
