-- Record an erasure for engine/eraser.py to carry out. Its hash has `wanted`, `at`, and later the
-- counts and `completed_at`. `Keys.erasures` has those that are open, by when each is next due.
-- Its sets under `Keys.erasing` have the runs to erase, those that are done, and their folders.
-- In:  id, by, wanted { tenant, and some of customer, conversation_id, run_id, older_than }

local Batch = require('batch')
local Db = require('db')
local Journal = require('journal')
local Keys = require('keys')

return function(args)
  local wanted = args.wanted
  if Db.call('HSETNX', Keys.erasure .. args.id, 'wanted', cjson.encode(wanted)) == 1 then
    Db.call('HSET', Keys.erasure .. args.id, 'at', Batch.now)
    Db.call('ZADD', Keys.erasures, Batch.now, args.id)
    local about = { tenant = wanted.tenant, customer = wanted.customer, id = wanted.run_id }
    Journal.audit('erase', args, about)
  end
end
