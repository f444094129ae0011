-- In:  name

local Catalog = require('catalog')

return function(args)
  Catalog.drop_worker(args.name)
end
