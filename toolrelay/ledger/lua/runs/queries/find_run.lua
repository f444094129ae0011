-- In:  keys (the digests of an idempotency key's spellings)
-- Out: the id of its run, and the digest of its request

local Records = require('records')

return function(args)
  return Records.first_under(args.keys)
end
