-- A run offers the same tools in every request. Each list of tools is stored once, under its
-- digest, for as long as any run that has it is kept.

local Db = require('db')
local Keys = require('keys')

local Toolsets = {}

-- False, with nothing changed, if the list is not stored yet and `tools` does not bring it.
function Toolsets.fix(run, digest, tools)
  local key = Keys.toolset .. digest
  if tools then
    Db.call('HSET', key, 'tools', tools)
  elseif Db.call('HEXISTS', key, 'tools') == 0 then
    return false
  end
  run.toolset = digest
  Db.call('HINCRBY', key, 'runs', 1)
  return true
end

function Toolsets.release(run)
  if run.toolset and Db.call('HINCRBY', Keys.toolset .. run.toolset, 'runs', -1) <= 0 then
    Db.call('UNLINK', Keys.toolset .. run.toolset)
  end
end

return Toolsets
