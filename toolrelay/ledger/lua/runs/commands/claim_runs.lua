-- Lease ready runs in their fair order, and park those that must wait for a model. Replaying the token gives
-- the same runs, and no more.
-- In:  claimant, token, limit (of runs that ask a model), endings (of those that do not), policy
-- Out: the catalog's revision; a row for each run; and whether more may be ready. A row has the run's
--      state, its trace context, its transcript if that is small, and the tokens that its ancestors'
--      limits leave it. Where the row ends with an earlier claim's token, it has only what the
--      transcript has gained since that claim: see kept_transcripts.py.

local Batch = require('batch')
local Catalog = require('catalog')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Family = require('family')
local Keys = require('keys')
local Lines = require('lines')
local ModelWaits = require('model_waits')
local Records = require('records')
local RunState = require('run_state')
local Transcript = require('transcript')

local MAX_PARKED = 200
local MIN_KEPT_BYTES = 8192

-- False if the run was parked instead. `earlier` gets this orchestrator's last claim of it, if any.
local function lease(run, args, earlier)
  run.token, run.started_at = args.token, run.started_at or Batch.now
  run.status = run.status == 'queued' and 'running' or run.status
  Changes.save_run(run)
  local verdict = RunState.needs_model(run) and ModelWaits.admit(run, args.policy)
  if verdict == 'parked' then
    run.token = nil
    return false
  elseif verdict == 'ask' then
    Changes.emit(run, 'model.requested', { model = run.asking, iteration = run.iterations + 1 })
  end
  earlier[run.id] = run.read and run.read.by == args.claimant and run.read or nil
  run.read = (run.transcript_bytes or 0) >= MIN_KEPT_BYTES
    and { by = args.claimant, token = args.token, bytes = run.transcript_bytes } or nil
  Deadlines.set('run', run.id, Batch.now + Batch.lease)
  return true
end

-- Adds the ids of up to `limit` runs to `ids`. True if it may have left some.
local function take(key, limit, args, ids, earlier)
  local passed = 0
  while limit > 0 and passed < MAX_PARKED do
    for _, id in ipairs(Lines.take(key, limit)) do
      local run = Records.load_run(id)
      if not run then
        Records.report(id, 'The run was ready, but its record is missing.')
      end
      if run and not (run.ended_at or run.token or run.waiting_for) and lease(run, args, earlier) then
        table.insert(ids, run.id)
        limit = limit - 1
      else
        passed = passed + 1
      end
    end
    passed = passed + 1
    if Db.call('EXISTS', key) == 0 then
      return false
    end
  end
  return true
end

return function(args)
  local last_claim = Keys.last_claim .. args.claimant
  local claim, earlier = Db.get_json(last_claim), {}

  if not claim or claim.token ~= args.token then
    claim = { token = args.token, ids = {} }
    local more_endings = args.endings > 0 and take(Keys.ready_endings, args.endings, args, claim.ids, earlier)
    claim.more = args.limit > 0 and take(Keys.ready_runs, args.limit, args, claim.ids, earlier) or more_endings
    if claim.ids[1] then
      Db.call('SET', last_claim, cjson.encode(claim), 'PX', 60 * Batch.lease)
    end
  end

  local rows, written = {}, Batch.changes
  Changes.flush()
  for _, id in ipairs(claim.ids) do
    local run = Records.load_run(id)
    if run and run.token == args.token then
      local gained = earlier[id] and Transcript.last_turn(run, earlier[id].bytes)
      table.insert(rows, {
        written[id] and written[id].state or cjson.encode(run),
        Db.call('HGET', Keys.run .. id, 'trace'),
        gained or Transcript.whole(run),
        Family.tokens_left(run),
        gained and earlier[id].token or false,
      })
    end
  end
  return { Catalog.revision(), rows, claim.more }
end
