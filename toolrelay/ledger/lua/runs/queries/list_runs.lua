-- In:  tenant, and the fields of a RunFilter, from records/filters.py
-- Out: rows, and the next cursor

local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local Scan = require('scan')

return function(args)
  -- A fork has an origin too, but only a sub-agent's run has a parent.
  local function is_of_wanted_kind(run)
    if args.parent_run_id then
      return run.parent_call_id ~= nil and args.parent_run_id == Records.origin_id(run)
    end
    return args.children or run.parent_call_id == nil
  end

  return Scan.page(args, Keys.run_index, {
    args.tenant and 'tenant:' .. args.tenant,
    Index.customer_facet(args.customer),
    args.status and Scan.status_facet(args.status, 'completed'),
    args.conversation_id and 'conversation:' .. redis.sha1hex(args.conversation_id),
    args.parent_run_id and 'from:' .. args.parent_run_id,
  }, function(id)
    local run = Records.load_run(id)
    return Records.visible(run, args.tenant)
      and (args.customer or run.customer) == run.customer
      and (args.status or run.status) == run.status
      and (args.conversation_id or run.conversation_id) == run.conversation_id
      and is_of_wanted_kind(run)
      and Replies.run_row(id)
  end)
end
