-- Say what some queues offer while they have no worker.
-- In:  queues, offers, definitions

local Catalog = require('catalog')

return function(args)
  Catalog.publish(args)
end
