-- Stop a run and its calls, and delete it once nothing of it is running.
-- In:  id, erasure, tombstone (whether to refuse late writers and new forks: all but an erasure by age do)
-- Out: 1 if it is gone, or is to stay

local Changes = require('changes')
local Db = require('db')
local Doubts = require('doubts')
local Ending = require('ending')
local Keys = require('keys')
local Messages = require('messages')
local Purge = require('purge')
local Records = require('records')

local TOMBSTONE_LIFE = 86400000

-- True if a call is still running, or its thread is.
local function stop_calls(run)
  local busy = false
  for iteration = 0, run.iterations do
    for key in Records.call_keys(run, iteration) do
      local call = Records.load_call(run.id .. '.' .. key)
      if call and Records.is_ready(call) and call.placed_on then
        Messages.withdraw(call)
      end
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
  if run and not run.retained and not args.tombstone then
    return 1 -- It has come back from the archive, and has a doubt or a retry under way.
  end
  Db.call('UNLINK', Keys.restore_token .. args.id)
  if args.tombstone then
    Db.call('SET', Keys.tombstone .. args.id, '', 'PX', TOMBSTONE_LIFE)
  end
  if not run then
    Db.call('UNLINK', Keys.set_aside .. hash, Keys.set_aside .. Keys.transcript .. args.id,
      Keys.set_aside .. Keys.events .. args.id)
    return 1 - Db.call('EXISTS', hash) -- A long run takes the sweep several goes to delete.
  end

  for folder in string.gmatch(Db.call('HGET', hash, 'folders') or '', '%S+') do
    Db.call('SADD', Keys.erasing .. 'folders:' .. args.erasure, folder)
  end
  local busy = not run.retained and stop_calls(run)
  if not run.ended_at then
    Ending.end_run(run, { status = 'cancelled' })
  end
  Changes.flush()
  if not (busy or run.agents) then
    Purge.run(run.id, true)
  end
  return 1 - Db.call('EXISTS', hash)
end
