-- One page of the open sessions, newest first. It may be short, or empty, and still have a cursor.
-- In:  limit, and any of tenant (a viewer: see records.lua), worker, cursor
-- Out: rows of a record and its number of calls; and the next cursor

local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')
local Sessions = require('sessions')

local MAX_READ = 1000

return function(args)
  local page = Db.call('ZRANGE', Keys.open_sessions, args.cursor and '(' .. args.cursor or '+inf', '-inf',
    'BYSCORE', 'REV', 'LIMIT', 0, MAX_READ, 'WITHSCORES')
  local rows = {}
  for i = 1, #page, 2 do
    local session = Sessions.load(page[i])
    if session and session.opened_at and Records.visible(session, args.tenant)
      and (not args.worker or session.worker == args.worker) then
      rows[#rows + 1] = { cjson.encode(session), Sessions.count_calls(session) }
      if #rows == args.limit then
        return { rows, page[i + 2] and session.id or false }
      end
    end
  end
  return { rows, page[2 * MAX_READ] and Index.position_at(tonumber(page[2 * MAX_READ])) or false }
end
