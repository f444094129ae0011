-- Take due deliveries. Each host has its own line, so a slow one delays no other.
-- In:  per_host, busy (a count by host), hold
-- Out: for each its id, host, URL, attempt and event. One whose run is not in Redis has only its id
--      and its host: the sender restores the run, and goes on with resume_webhook.lua.

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local Webhooks = require('webhooks')

local function take(id, host, hold)
  local run_id = Webhooks.split_id(id)
  local run = run_id and Records.load_run(run_id)
  if run then
    return Webhooks.start_attempt(run, id, hold)
  elseif run_id and Db.call('EXISTS', Keys.tombstone .. run_id) == 0 then
    Db.call('ZADD', Keys.webhooks .. host, Batch.now + hold, id)
    return { id, host }
  end
end

return function(args)
  local rows, bytes = {}, 0
  for _, host in ipairs(Db.call('SMEMBERS', Keys.webhook_hosts)) do
    local due, free = Keys.webhooks .. host, math.max(args.per_host - (args.busy[host] or 0), 0)
    for _, id in ipairs(Db.call('ZRANGE', due, '-inf', Batch.now, 'BYSCORE', 'LIMIT', 0, free)) do
      local row = take(id, host, args.hold)
      rows[#rows + 1], bytes = row, bytes + Replies.size(row)
      if not row then
        Db.call('ZREM', due, id)
      elseif bytes > Replies.PAGE_BYTES then
        return rows
      end
    end
    if Db.call('EXISTS', due) == 0 then
      Db.call('SREM', Keys.webhook_hosts, host)
    end
  end
  return rows
end
