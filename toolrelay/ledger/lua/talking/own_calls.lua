-- Calls to toolrelay's own tools. They go to no worker and have no record: only an answer in the transcript.

local Detaching = require('detaching')
local Ending = require('ending')
local Records = require('records')
local Transcript = require('transcript')

local OwnCalls = {}

local function cancel(run, key)
  local call = Records.load_call(run.id .. '.' .. key)
  if not call or call.ended_at then
    return 'It is too late to cancel that call, which has ended. Its result follows.'
  end
  Detaching.wait_for_stop(call, run)
  Ending.cancel_call(call, 'The call was cancelled, as you asked, so it was not run.')
  return 'That call was told to stop. What became of it follows.'
end

-- Each is { key, content, failed, shows }, or { key, cancels } with the key of a detached call.
function OwnCalls.answer(run, calls)
  run.direct = nil
  for _, own in ipairs(calls) do
    Transcript.write(run, 'own:' .. own.key, own.content or cancel(run, own.cancels))
    if own.failed then
      Transcript.write(run, 'error:' .. own.key, '')
    end
    if own.shows then
      Transcript.write(run, 'shows:' .. own.key, own.shows)
    end
  end
end

return OwnCalls
