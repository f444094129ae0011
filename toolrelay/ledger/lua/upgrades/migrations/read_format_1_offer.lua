-- One queue's tools as format 1 stored them, whole.
-- Out: the queue and its tools, or nothing when all have moved

local Db = require('db')
local Keys = require('keys')

return function()
  local queue = Db.call('HRANDFIELD', Keys.format_1_published)
  if queue then
    local entry = Db.decode(Db.call('HGET', Keys.format_1_published, queue))
    return { queue, entry and entry.specs or '' }
  end
end
