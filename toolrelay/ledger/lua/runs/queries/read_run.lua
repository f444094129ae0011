-- A run and its calls, a page at a time.
-- In:  id, tenant, unless_small, and after the first page, start
-- Out: the run's row, some calls' rows in order, where to go on from; and with the last page the
--      files that it was given and, if it has ended, its transcript if that is small.
--      With `unless_small`, a small run gives only its row and its size

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local Transcript = require('transcript')

local MAX_CALLS = 500

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  end

  local size = args.unless_small and Replies.size_if_small(run)
  if size then
    return { Replies.run_row(run.id), {}, false, false, false, size }
  end

  -- Turns that are added between pages are left out, so that the calls match the first page's row.
  local from = args.start or { 1, 0, run.iterations }
  local calls, bytes, iterations = {}, 0, from[3]
  for i = from[1], iterations + 1 do
    local passed = 0
    for key in Records.call_keys(run, i % (iterations + 1)) do -- Operators' retries, under 0, come last.
      if #calls == MAX_CALLS or bytes > Replies.PAGE_BYTES then
        return { Replies.run_row(run.id), calls, { i, passed, iterations }, false, false }
      elseif i > from[1] or passed >= from[2] then
        calls[#calls + 1] = Replies.call_row(run.id .. '.' .. key)
        bytes = bytes + Replies.size(calls[#calls])
      end
      passed = passed + 1
    end
  end
  local files = Db.call('HGET', Keys.run .. run.id, 'files')
  return { Replies.run_row(run.id), calls, false, files, run.ended_at ~= nil and Transcript.whole(run) }
end
