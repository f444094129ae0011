-- A draining worker gives up its sessions.
-- In:  worker, only_quiet (only those that nobody is using, or that hold nothing)

local Sessions = require('sessions')

-- Long enough for the next turn of a caller who runs their own loop, and short enough to wait for.
local QUIET = 15000

return function(args)
  for _, session in ipairs(Sessions.on_worker(args.worker)) do
    if not args.only_quiet or session.stateless or not session.opened_at or Sessions.is_quiet(session, QUIET) then
      Sessions.close(session, 'stopped')
    end
  end
end
