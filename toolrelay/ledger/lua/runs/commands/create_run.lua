-- Admit a run. This is the one script that Redis refuses when it is full.
-- In:  run, fields, plan, turn (without a model), keys and request (with an idempotency key),
--      files, folders (those that it uses), own_folder, max_backlog, memory_share,
--      only { despite } (for a continuation that a message starts)
-- Out: { id } of this run or of the first under its key; or { refused } with
--      key_reused, backlog or memory, or with overtaken and the other continuation's { id }

local Backlog = require('backlog')
local Continuing = require('continuing')
local Creating = require('creating')
local Db = require('db')
local Keys = require('keys')
local Memory = require('memory')
local Records = require('records')
local Replies = require('replies')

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
  local rival = args.only and Continuing.rival_of(run, args.only.despite)
  if rival then
    return Replies.json({ refused = 'overtaken', id = rival })
  end
  local origin = Records.origin_id(run)
  if origin and Db.call('EXISTS', Keys.tombstone .. origin) == 1 then
    return Replies.not_found('run')
  elseif Backlog.refuses(run, args.max_backlog) then
    return Replies.json({ refused = 'backlog' })
  end
  if Memory.is_over(args.memory_share) then
    return Replies.json({ refused = 'memory' })
  end

  if run.idempotency then
    Db.call('HSET', Keys.idempotency .. run.idempotency, 'run', run.id, 'request', args.request)
  end
  if args.only then
    Continuing.mark(run)
  end
  Creating.store(args)
  return Replies.json({ id = run.id })
end
