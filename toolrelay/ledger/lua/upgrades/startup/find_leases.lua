-- The leases in one page of the deadlines. A draining worker of format 6 or earlier shows only by these.
-- In:  after (a time), except at first
-- Out: the workers that hold a lease; how many of the workers' leases have run out; how many runs an
--      orchestrator holds; and the time to go on after, unless these were the last

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

local PAGE = 500
local LONGEST_LEASE = 3600000 -- Beyond it are mostly ended runs, which may be millions.

return function(args)
  local from, to = args.after and '(' .. args.after or '-inf', Batch.now + math.max(Batch.lease, LONGEST_LEASE)
  local page_end = Db.call('ZRANGE', Keys.deadlines, from, to, 'BYSCORE', 'LIMIT', PAGE, 1, 'WITHSCORES')[2]
  local found = Db.call('ZRANGE', Keys.deadlines, from, page_end or to, 'BYSCORE', 'WITHSCORES')

  local holders, lapsed, runs = {}, 0, 0
  for i = 1, #found, 2 do
    local kind, id = string.match(found[i], '^([^:]+):(.*)$')
    local is_alive = tonumber(found[i + 1]) > Batch.now
    local call = (kind == 'call' or kind == 'linger') and Records.load_call(id)
    if call and (call.status == 'running' or kind == 'linger') then
      if is_alive then
        table.insert(holders, Records.last_attempt(call).worker)
      else
        lapsed = lapsed + 1
      end
    elseif kind == 'run' and is_alive then
      runs = runs + 1
    end
  end
  return { holders, lapsed, runs, page_end or false }
end
