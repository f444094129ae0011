-- In:  queue
-- Out: rows of `TENANT|CUSTOMER`, calls running and calls ready. One customer may have several rows

local Db = require('db')
local FairQueue = require('fair_queue')
local Isolation = require('isolation')
local Keys = require('keys')
local Newcomers = require('newcomers')
local Records = require('records')
local State = require('state')

local MOST = 200

return function(args)
  local rows, waiting = {}, FairQueue.sizes(State.queue(args.queue), MOST)
  local running = Db.call('HRANDFIELD', Keys.running_for .. args.queue, MOST, 'WITHVALUES')
  for i = 1, #running, 2 do
    rows[#rows + 1] = { running[i], tonumber(running[i + 1]) or 0, 0 }
  end
  for _, id in ipairs(Db.call('ZRANGE', Keys.ready .. args.queue, 0, MOST - 1)) do
    local call = Records.load_call(id)
    local is_in_no_lane = call and (call.placed_on or Isolation.is_waiting(call) or Newcomers.is_waiting(call))
    waiting[#waiting + 1] = is_in_no_lane and { id, 1 } or nil
  end
  for _, line in ipairs(waiting) do
    local run = line[1] and Records.load_run(Records.split_id(line[1]) or '')
    rows[#rows + 1] = run and { run.tenant .. '|' .. (run.customer or ''), 0, line[2] } or nil
  end
  return rows
end
