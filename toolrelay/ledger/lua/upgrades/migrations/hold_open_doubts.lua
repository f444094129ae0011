-- Before format 7, a doubt expired with its run. Keep these until they are resolved, and keep each
-- one's idempotency key for its repeat.
-- In:  doubts, each with id and perhaps context_digest

local Doubts = require('doubts')
local Records = require('records')
local Unfinished = require('unfinished')

return function(args)
  for _, doubt in ipairs(args.doubts) do
    local call, run = Records.load_call(doubt.id)
    if call and call.in_doubt and not call.holds_run then
      call.context_digest = doubt.context_digest
      Doubts.hold(call, run)
      Unfinished.finish(call, run, true)
    end
  end
end
