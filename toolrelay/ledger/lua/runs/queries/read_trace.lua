-- In:  id, tenant, after
-- Out: the next events, whether there are more, and whether the run and its calls have ended

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

-- Small, because each stalled reader of an event stream holds one page.
local PAGE_BYTES = 48 * 1024
local STEP = 20

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  end
  local ended = run.ended_at ~= nil and run.live == 0
  local first = math.max(Records.event_index(run, math.min(args.after, run.events) + 1), 0)
  local events, bytes = {}, 0
  repeat
    local step = Db.call('LRANGE', Keys.events .. run.id, first + #events, first + #events + STEP - 1)
    for _, event in ipairs(step) do
      if bytes > PAGE_BYTES then
        return { events, true, ended }
      end
      events[#events + 1], bytes = event, bytes + #event
    end
  until #step < STEP
  return { events, false, ended }
end
