-- In:  start and stop (bounds on `START|TOOL`, as ZRANGE takes them), and a tool or none for all
-- Out: each minute and tool with its counts; and where there may be more, the last that was looked at

local Db = require('db')
local Keys = require('keys')

local MAX_SCANNED = 1000
local MAX_FIELDS = 5000

return function(args)
  local minutes = Db.call('ZRANGE', Keys.attempt_minutes, args.start, args.stop, 'BYLEX', 'LIMIT', 0, MAX_SCANNED)
  local rows, fields = {}, 0
  for i, minute in ipairs(minutes) do
    if not args.tool or string.match(minute, '|(.*)') == args.tool then
      local counts = Db.call('HGETALL', Keys.attempt_counts .. minute)
      rows[#rows + 1], fields = { minute, counts }, fields + #counts / 2
    end
    if i == MAX_SCANNED or fields >= MAX_FIELDS then
      return { rows, minute }
    end
  end
  return { rows, false }
end
