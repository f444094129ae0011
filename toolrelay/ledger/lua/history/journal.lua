-- Usage and the audit log, on their way to the database. The script that causes an entry appends it
-- to a stream. The database remembers the id of the last one that it took, so it takes each once.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local Journal = {}

function Journal.append(kind, entry)
  Db.call('XADD', Keys.journal, '*', kind, cjson.encode(entry))
end

-- The counts of what a run has used, to add to. All runs of a customer share them.
function Journal.usage_of(run, model, tool)
  local key = run.tenant .. ' ' .. (tool or '') .. ' ' .. (run.customer or '')
  local by_model = Batch.usage[key] or {}
  local row = by_model[model or false]
  if not row then
    row = { tenant = run.tenant, customer = run.customer, model = model, tool = tool }
    Batch.usage[key], by_model[model or false] = by_model, row
  end
  return row
end

-- Add to them. `amounts` has counts, and may have `cost` as a decimal in text.
function Journal.count(run, model, tool, amounts)
  local row = Journal.usage_of(run, model, tool)
  for name, amount in pairs(amounts) do
    if name == 'cost' then -- Lua has no decimal numbers, so these are added up later.
      row.costs = row.costs or {}
      table.insert(row.costs, amount)
    else
      row[name] = (row[name] or 0) + amount
    end
  end
end

-- One entry for the whole batch.
function Journal.flush_usage()
  local rows = {}
  for _, by_model in pairs(Batch.usage) do
    for _, row in pairs(by_model) do
      rows[#rows + 1] = row
    end
  end
  if rows[1] then
    Journal.append('usage', { at = Batch.now, rows = rows })
    Batch.usage = {}
  end
end

-- `args` has `by`, and may have `person` and `reason`. `about` is a run, or { tenant, customer }.
function Journal.audit(action, args, about, more)
  local entry = more or {}
  entry.at, entry.action, entry.by = Batch.now, action, args.by or 'toolrelay'
  entry.person, entry.reason = args.person, args.reason or args.note
  entry.tenant, entry.customer = about.tenant, about.customer
  entry.run_id, entry.conversation_id = about.id, about.conversation_id
  Journal.append('audit', entry)
end

function Journal.audit_call(action, args, call, revision)
  Journal.audit(action, args, Records.run_of(call), {
    call_id = call.id,
    tool = call.tool,
    revision = revision,
    preview = Records.get_field(call, 'preview') or nil,
    happened = args.happened,
  })
end

return Journal
