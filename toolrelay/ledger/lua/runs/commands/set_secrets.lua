-- In:  id, tenant, secrets (JSON)

local Changes = require('changes')
local Family = require('family')
local Records = require('records')
local Replies = require('replies')

return function(args)
  local run = Records.find_run(args)
  if not run then
    return Replies.not_found('run')
  elseif run.attached then
    return Replies.conflict("A sub-agent uses its top run's secrets: replace those of " .. Family.top(run).id .. '.')
  elseif Changes.is_done(run) then
    return Replies.conflict('This run and its calls have ended, so it keeps no secrets.')
  end
  run.secrets, Changes.of(run).fields.secrets = 'held', args.secrets
end
