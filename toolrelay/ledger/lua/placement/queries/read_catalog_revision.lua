-- Out: a number that changes whenever the catalog does

local Catalog = require('catalog')

return function()
  return Catalog.revision()
end
