-- Remember for good that the primary has had two replicas. See replicas.py.
-- In:  several, if it has them now
-- Out: whether it ever has

local Db = require('db')
local Format = require('format')
local Keys = require('keys')

return function(args)
  if args.several and not Format.earlier(Format.stored()) then
    Db.call('SET', Keys.had_replicas, 1, 'NX')
  end
  return args.several or Db.call('EXISTS', Keys.had_replicas) == 1
end
