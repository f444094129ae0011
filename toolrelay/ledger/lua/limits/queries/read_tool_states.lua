-- In:  tools
-- Out: for each, whether it is paused, whether its breaker is open, and how many calls it holds

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local rows = {}
  for i, tool in ipairs(args.tools) do
    local breaker = Db.get_json(Keys.breaker .. tool) or {}
    rows[i] = {
      Db.call('EXISTS', Keys.paused .. tool),
      (breaker.open_until or 0) > Batch.now or breaker.probe ~= nil,
      Db.call('ZCARD', Keys.held .. tool) + (tonumber(Db.call('HGET', Keys.held_by_customer, tool)) or 0),
    }
  end
  return rows
end
