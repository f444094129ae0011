-- Trace what the model is writing, unless the lease is gone or this note was already taken.
-- In:  id, token, number, event

local Changes = require('changes')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local run, event = Records.load_run(args.id), args.event
  if run and run.token == args.token and args.number > (run.notes or 0) then
    local kind = event.type
    run.notes, event.iteration, event.type = args.number, run.iterations + 1, nil
    Changes.emit(run, kind, event)
  end
  return Replies.json({})
end
