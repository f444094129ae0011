-- Give a restored run the result that came while it was in the archive. See late_results.lua.
-- In:  name (of the request); gone, if the archive does not have the run

local ArchiveRequests = require('archive_requests')
local Attempts = require('attempts')
local Changes = require('changes')
local Folders = require('folders')
local Records = require('records')

return function(args)
  local late = ArchiveRequests.read(args.name)
  local call, run = Records.load_call(late and late.call_id or '')
  local attempt, number = Attempts.find(call, late and late.token)
  if attempt and not attempt.reported then
    attempt.reported = 'late'
    Changes.save_call(call)
    Folders.use(run, late.outcome.folders or {})
    Attempts.keep_late_result(call, number, late.outcome)
  end
  if call or args.gone then -- Otherwise the run has left again, and is restored once more.
    ArchiveRequests.remove(args.name)
  end
end
