-- In:  before (a second)
-- Out: whether it has dropped all the minutes before that

local AttemptCounts = require('attempt_counts')

return function(args)
  return AttemptCounts.drop_before(args.before)
end
