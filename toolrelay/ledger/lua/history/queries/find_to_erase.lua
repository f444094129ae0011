-- In:  tenant, cursor, limit, and any of customer, conversation_id, idle
-- Out: rows that each hold a run's id, and the next cursor

local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Scan = require('scan')

return function(args)
  return Scan.page(args, Keys.run_index, {
    'tenant:' .. args.tenant,
    Index.customer_facet(args.customer),
    args.conversation_id and 'conversation:' .. redis.sha1hex(args.conversation_id),
  }, function(id)
    local run = Records.load_run(id)
    return Records.visible(run, args.tenant)
      and (args.customer or run.customer) == run.customer
      and (args.conversation_id or run.conversation_id) == run.conversation_id
      and (run.retained or not args.idle)
      and { id }
  end)
end
