-- In:  tenant, and the fields of a CallFilter, from records/filters.py
-- Out: rows, and the next cursor

local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local Scan = require('scan')

return function(args)
  local function wanted(filter, value)
    return filter == nil or filter == value
  end

  local function was_attempted_there(call)
    for _, attempt in ipairs(call.attempts or {}) do
      if wanted(args.worker, attempt.worker) and wanted(args.build, attempt.build) then
        return true
      end
    end
    return not (args.worker or args.build)
  end

  return Scan.page(args, Keys.call_index, {
    args.tenant and 'tenant:' .. args.tenant,
    Index.customer_facet(args.customer),
    args.tool and 'tool:' .. args.tool,
    args.status and Scan.status_facet(args.status, 'succeeded'),
    args.key and 'id:' .. args.key,
    args.in_doubt and 'doubt' or nil,
    args.failed and (args.tool and 'failed:' .. args.tool or 'failed') or nil,
  }, function(id)
    local call, run = Records.load_call(id)
    return Records.visible(run, args.tenant)
      and wanted(args.customer, run.customer)
      and wanted(args.tool, Index.series_of(call))
      and wanted(args.status, call.status)
      and wanted(args.key, Index.lookup_key(call))
      and wanted(args.in_doubt, call.in_doubt == true)
      and not (args.in_doubt and call.duplicate_of)
      and wanted(args.failed, Records.FAILURES[call.status] == true)
      and wanted(args.error_type, call.error and call.error.type)
      and was_attempted_there(call)
      and Replies.call_row(id)
  end)
end
