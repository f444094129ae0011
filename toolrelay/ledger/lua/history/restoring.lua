-- Bringing a run back from the archive, so that one of its calls can be retried or resolved.
--
-- `begin_restore` gives a token before the archive is read, `stage_run` writes the run under other
-- names, and `finish_restore` renames it if the token still holds. The token is deleted whenever
-- the run leaves Redis. So a copy that was read before somebody else's retry is refused, and the
-- call cannot be retried twice.

local Keys = require('keys')

local Restoring = {}

Restoring.TIME_LIMIT = 600000

-- `kind` is 'run', 'transcript' or 'events'.
function Restoring.staged(nonce, kind)
  return Keys.staged .. kind .. ':' .. nonce
end

return Restoring
