-- Trace an attempt at a delivery, unless a later attempt has taken its place.
-- In:  id, attempt, about, delivered, detail, retry_in

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local Webhooks = require('webhooks')

return function(args)
  local run_id, number = Webhooks.split_id(args.id)
  local run, hash = Records.load_run(run_id), Keys.run .. run_id
  if not run or tonumber(Db.call('HGET', hash, 'sending:' .. number)) ~= args.attempt then
    return Replies.json({})
  end

  local event = { webhook_id = args.id, about = args.about, attempt = args.attempt, detail = args.detail }
  Webhooks.end_attempt(run, number)
  if args.retry_in and not args.delivered then
    Db.call('ZADD', Keys.webhooks .. run.webhook_host, Batch.now + args.retry_in, args.id)
    Changes.emit(run, 'webhook.retrying', event)
  else
    Webhooks.close(run, args.id)
    Changes.emit(run, args.delivered and 'webhook.delivered' or 'webhook.failed', event)
  end
  return Replies.json({})
end
