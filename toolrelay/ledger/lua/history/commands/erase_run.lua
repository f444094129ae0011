-- Stop a run and its calls. Once nothing of it is running, and the erasure has noted its folders,
-- delete it. history/eraser.py has the order.
-- In:  id, by_age (which takes only idle runs, and lets forks of them start); to delete it, folders
--      (as an earlier reply gave them)
-- Out: 'kept', 'busy', 'stopped' or 'gone'; and its folders

local Cache = require('cache')
local Changes = require('changes')
local Db = require('db')
local Doubts = require('doubts')
local Ending = require('ending')
local Keys = require('keys')
local Purge = require('purge')
local Records = require('records')
local Restoring = require('restoring')

local TOMBSTONE_LIFE = 86400000

-- True if a call is still running, or its thread is.
local function stop_calls(run)
  local busy = false
  for iteration = 0, run.iterations do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call and not call.ended_at then
        Ending.cancel_call(call, 'The run was erased.')
      end
      if call and call.holds_run then
        Doubts.release(call, run)
      end
      busy = busy or (call and (call.lingering or not call.ended_at))
    end
  end
  return busy
end

return function(args)
  local run, hash = Records.load_run(args.id), Keys.run .. args.id
  if run and not run.retained and args.by_age then
    return { 'kept', '' } -- It has come back from the archive, and has a doubt or a retry under way.
  end
  Db.call('UNLINK', Keys.restore_token .. args.id)
  if run and not args.by_age then
    Db.call('SET', Keys.tombstone .. args.id, '', 'PX', TOMBSTONE_LIFE)
  elseif not args.by_age then -- For an archived run, it need only outlast a request that has just read it.
    Db.call('SET', Keys.tombstone .. args.id, '', 'NX', 'PX', Restoring.TIME_LIMIT)
  end
  if not Cache.drop_of_run(args.id) then
    return { 'busy', '' }
  elseif not run then
    Db.call('UNLINK', Keys.set_aside .. hash, Keys.set_aside .. Keys.transcript .. args.id,
      Keys.set_aside .. Keys.events .. args.id)
    return { Db.call('EXISTS', hash) == 1 and 'busy' or 'gone', '' } -- A long run takes the sweep several goes.
  end

  local busy = not run.retained and stop_calls(run)
  if not run.ended_at then
    Ending.end_run(run, { status = 'cancelled' })
  end
  Changes.flush()
  local folders = Db.call('HGET', hash, 'folders') or ''
  if busy or run.agents then
    return { 'busy', '' }
  elseif folders ~= args.folders then
    return { 'stopped', folders }
  end
  Purge.run(run.id, 'erased')
  return { Db.call('EXISTS', hash) == 1 and 'busy' or 'gone', '' }
end
