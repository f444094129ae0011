-- An answer does not end a run that has detached calls, or something in its inbox. It is then a reply.

local Changes = require('changes')
local Inbox = require('inbox')
local Keys = require('keys')
local Webhooks = require('webhooks')

local Replying = {}

local function reply(run, ending)
  run.direct = nil
  run.replied = not Inbox.has_unread_message(run) or nil
  if ending.output and ending.output ~= '' then
    if Inbox.unread(run) == 0 then
      run.untold_since = nil
    end
    run.output_is, Changes.of(run).fields.output = ending.output_is, ending.output
    Changes.emit(run, 'run.replied', { text = ending.output, iteration = run.iterations })
    if not run.parent_call_id then
      Webhooks.owe(run)
    end
  end
  Changes.signal(Keys.attention_signal, run.id)
  if Inbox.unread(run) > 0 then
    Inbox.wake(run)
  else
    run.waiting_for = 'calls'
  end
end

-- `ending` is a step's. True if it was taken as a reply. Otherwise it must end the run.
function Replying.in_place_of(run, ending)
  if ending.status == 'failed' or not (run.detached or Inbox.unread(run) > 0) then
    return false
  elseif ending.out_of_tokens then
    ending.status, ending.stop_reason = 'incomplete', 'max_total_tokens'
    return false
  end
  reply(run, ending)
  return true
end

return Replying
