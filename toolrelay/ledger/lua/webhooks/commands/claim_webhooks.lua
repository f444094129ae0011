-- Take due deliveries. Each host has its own line, so a slow one delays no other.
-- In:  per_host, busy (a count by host), hold
-- Out: for each its id, URL, host, attempt and event

local Batch = require('batch')
local Changes = require('changes')
local Damage = require('damage')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

local function take(id, host, hold)
  local run_id, number = string.match(id, '^(.+)_(%d+)$')
  local run = run_id and Records.load_run(run_id)
  if not run then
    return nil
  end
  local hash, index = Keys.run .. run.id, Records.event_index(run, number)
  local url = Db.call('HGET', hash, 'webhook_url')
  local event = index >= 0 and Db.call('LINDEX', Keys.events .. run.id, index)
  if not url or not Db.decode(event) then
    Damage.report(id, 'The webhook was not sent, because its event or its URL is missing.')
    run.pending = run.pending - 1
    Changes.save_run(run)
    return nil
  end
  local attempt = Db.call('HINCRBY', hash, 'webhook:' .. number, 1)
  Db.call('HSET', hash, 'sending:' .. number, attempt)
  Db.call('ZADD', Keys.webhooks .. host, Batch.now + hold, id)
  return { id, url, host, attempt, event }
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
