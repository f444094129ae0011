-- Out: the time

local Batch = require('batch')

return function()
  return Batch.now
end
