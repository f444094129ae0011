-- Out: for each live worker, its listing and how many of its slots are held

local Db = require('db')
local Keys = require('keys')
local State = require('state')

return function()
  local listed, rows = Db.call('HGETALL', Keys.workers), {}
  for i = 1, #listed, 2 do
    local worker = State.worker(listed[i])
    rows[#rows + 1] = { listed[i + 1], worker and worker.held or 0 }
  end
  return rows
end
