-- The fields of a run's hash that are in no run's or call's row, a page at a time.
-- In:  id, unless_small, and after the first page, cursor
-- Out: the run's row, until when the archive keeps it (nothing if it has not ended), some fields
--      and their values, and the next cursor. With `unless_small`, a small run gives its size instead

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

-- The same as _NOT_COPIED in history/whole_runs.py.
local IN_A_ROW = {
  state = true, output = true, metadata = true,
  secrets = true, checkpoint = true, -- In no row either, and never copied.
  call = true, arguments = true, result = true, traceback = true, preview = true,
}
local MAX_SCANS = 200
local LONGEST_DELIVERY = 3 * 86400000

-- A run's retention starts once nothing is under way, and it is then copied again.
local function kept_until(run)
  return Deadlines.get('purge', run.id) or run.ended_at ~= nil and Batch.now + LONGEST_DELIVERY + run.retention
end

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  end
  local size = args.unless_small and Replies.size_if_small(run)
  if size then
    return { Replies.run_row(run.id), kept_until(run), {}, false, size }
  end
  local flat, bytes, cursor = {}, 0, args.cursor or '0'
  for _ = 1, MAX_SCANS do
    local scanned = Db.call('HSCAN', Keys.run .. args.id, cursor, 'COUNT', 8)
    local found = scanned[2]
    for i = 1, #found, 2 do
      bytes = bytes + #found[i + 1]
      if not IN_A_ROW[string.match(found[i], '^[^:]*')] then
        flat[#flat + 1] = found[i]
        flat[#flat + 1] = found[i + 1]
      end
    end
    cursor = scanned[1]
    if cursor == '0' or bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return { Replies.run_row(args.id), kept_until(run), flat, cursor ~= '0' and cursor }
end
