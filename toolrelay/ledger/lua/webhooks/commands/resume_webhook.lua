-- Start an attempt at a delivery whose run has just been restored.
-- In:  id, host, hold; gone, if the archive does not have the run
-- Out: as from claim_webhooks.lua, with one row or none

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Webhooks = require('webhooks')

return function(args)
  local run_id, number = Webhooks.split_id(args.id)
  local run = Records.load_run(run_id)
  -- After Redis has been restored from a backup, it may list a delivery that has since been made.
  if run and Db.call('HEXISTS', Keys.run .. run_id, 'owed:' .. number) == 1 then
    return { Webhooks.start_attempt(run, args.id, args.hold) }
  elseif run or args.gone then
    Db.call('ZREM', Keys.webhooks .. args.host, args.id)
  end
  return {}
end
