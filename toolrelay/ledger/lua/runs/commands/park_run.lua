-- Set a run aside, because its step needs something from storage that is down. Its model was not
-- asked, so its permit and its place under the rate limit go to other runs.
-- In:  id, token, kind (of storage)

local Batch = require('batch')
local Changes = require('changes')
local Deadlines = require('deadlines')
local ModelBreakers = require('model_breakers')
local ModelWaits = require('model_waits')
local Records = require('records')
local Replies = require('replies')
local RunState = require('run_state')
local StorageWaits = require('storage_waits')

local LOOK_AGAIN_LEASES = 30

return function(args)
  local run = Records.load_run(args.id)
  if not run or run.token ~= args.token then
    return Replies.json({})
  end
  local model = run.asking
  local because = {
    type = args.kind .. '_unavailable',
    message = 'The ' .. args.kind .. ' is down, and this run needs it.',
  }
  if model then
    ModelBreakers.refund(run)
    Changes.emit(run, 'model.waiting', {
      model = model,
      iteration = run.iterations + 1,
      error_type = because.type,
      message = because.message,
    })
  end
  RunState.drop_lease(run)
  run.waiting_for, run.waiting_because = 'storage', because
  StorageWaits.join(run, args.kind)
  Deadlines.set('wait', run.id, Batch.now + LOOK_AGAIN_LEASES * Batch.lease)
  if model then
    ModelWaits.let_go(model, 1)
  end
  return Replies.json({})
end
