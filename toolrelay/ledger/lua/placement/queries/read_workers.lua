-- Out: for each live worker, its listing, how many of its slots are held, and how many sessions it has

local Db = require('db')
local Keys = require('keys')
local State = require('state')

return function()
  local listed, rows = Db.call('HGETALL', Keys.workers), {}
  for i = 1, #listed, 2 do
    local worker = State.worker(listed[i])
    rows[#rows + 1] = { listed[i + 1], worker and worker.held or 0, Db.call('HLEN', Keys.worker_sessions .. listed[i]) }
  end
  return rows
end
