-- Out: for each worker and each tool that it is ejected for, its entry in `watch.out` with `worker` and `tool`.
--      `successes` is how many attempts have succeeded since its failures began

local State = require('state')
local Watch = require('watch')

return function()
  local tools, rows = {}, {}
  for _, name in ipairs(State.names('pools')) do
    for tool in pairs((State.pool(name) or {}).ejected or {}) do
      tools[tool] = true
    end
  end
  for tool in pairs(tools) do
    local watch = Watch.read(tool) or { out = {} }
    for name, out in pairs(watch.out) do
      if out.confirmed and ((State.worker(name) or {}).ejected or {})[tool] then
        out.worker, out.tool, out.successes = name, tool, watch.successes - out.successes
        rows[#rows + 1] = cjson.encode(out)
      end
    end
  end
  return rows
end
