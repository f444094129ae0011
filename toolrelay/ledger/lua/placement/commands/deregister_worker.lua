-- In:  name

local Recall = require('recall')

return function(args)
  Recall.drop_worker(args.name)
end
