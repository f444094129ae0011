-- Pause or resume a tool. Running calls go on, and ready ones are held when a worker claims them.
-- In:  tool, paused, by, tenant (the caller's)

local Db = require('db')
local Journal = require('journal')
local Keys = require('keys')
local Limits = require('limits')
local Replies = require('replies')

return function(args)
  if Limits.is_paused(args.tool) ~= args.paused then
    Journal.audit(args.paused and 'pause' or 'resume', args, { tenant = args.tenant }, { tool = args.tool })
  end
  if args.paused then
    Db.call('SET', Keys.paused .. args.tool, 1)
  else
    Db.call('DEL', Keys.paused .. args.tool)
    Limits.release_held(args.tool)
  end
  return Replies.json({})
end
