-- Pause or resume a tool. Running calls go on, and ready ones are held when a worker claims them.
-- In:  tool, paused, by, tenant (the caller's), and any limit (whose pause a resume also ends)

local Db = require('db')
local Deadlines = require('deadlines')
local Journal = require('journal')
local Keys = require('keys')
local Limits = require('limits')
local Replies = require('replies')
local SharedLimits = require('shared_limits')

return function(args)
  local ends_pause = not args.paused and args.limit and SharedLimits.paused_until(args.limit)
  if ends_pause or Limits.is_paused(args.tool) ~= args.paused then
    Journal.audit(args.paused and 'pause' or 'resume', args, { tenant = args.tenant }, { tool = args.tool })
  end
  if args.paused then
    Db.call('SET', Keys.paused .. args.tool, 1)
  else
    Db.call('DEL', Keys.paused .. args.tool)
    Limits.release_held(args.tool)
  end
  if ends_pause then
    Deadlines.clear('pause', args.limit)
    Limits.release_held(SharedLimits.key(args.limit))
  end
  return Replies.json({})
end
