-- In:  id, tenant, and after the first page, cursor
-- Out: some of the transcript's fields, and the cursor to go on from

local Records = require('records')
local Replies = require('replies')
local Transcript = require('transcript')

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  end
  local whole = not args.cursor and Transcript.whole(run)
  return whole and { whole, false } or Transcript.page(run, args.cursor or '0')
end
