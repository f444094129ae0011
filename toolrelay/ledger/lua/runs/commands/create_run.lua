-- Admit a run. This is the one script that Redis refuses when it is full.
-- In:  run, fields, plan, turn (without a model), keys and request (with an idempotency key),
--      files, folders (those that it uses), own_folder, max_backlog, memory_share
-- Out: { id } of this run or of the first under its key; or { refused } with
--      key_reused, backlog or memory

local Changes = require('changes')
local Creating = require('creating')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Memory = require('memory')
local Records = require('records')
local Replies = require('replies')

-- At the limit, only a tenant with an equal share or more is refused. At twice the limit, all are.
local function is_backlogged(tenant, limit)
  local total = Index.count(Keys.run_index, 'open') + Index.count(Keys.call_index, 'open')
  if total == 0 then
    Db.call('DEL', Keys.backlog) -- Lost records leave it too high.
  end
  if total < limit or total >= 2 * limit then
    return total >= limit
  end
  Changes.flush()
  local counts, own, tenants = Db.call('HGETALL', Keys.backlog), total, 1
  for i = 1, #counts, 2 do
    if counts[i] ~= tenant then
      own, tenants = own - (tonumber(counts[i + 1]) or 0), tenants + 1
    end
  end
  return own >= limit / tenants
end

return function(args)
  local run = args.run

  if Records.load_run(run.id) then
    return Replies.json({ id = run.id })
  end
  if run.idempotency then
    local first = Records.first_under(args.keys)
    if first[1] then
      return Replies.json(first[2] == args.request and { id = first[1] } or { refused = 'key_reused' })
    end
  end
  local origin = Records.origin_id(run)
  if origin and Db.call('EXISTS', Keys.tombstone .. origin) == 1 then
    return Replies.not_found('run')
  elseif is_backlogged(run.tenant, args.max_backlog) then
    return Replies.json({ refused = 'backlog' })
  end
  if Memory.is_over(args.memory_share) then
    return Replies.json({ refused = 'memory' })
  end

  if run.idempotency then
    Db.call('HSET', Keys.idempotency .. run.idempotency, 'run', run.id, 'request', args.request)
  end
  Creating.store(args)
  return Replies.json({ id = run.id })
end
