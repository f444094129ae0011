-- Find the request that a try repeats, for a client that numbers its tries but names no request.
-- Each try takes one request from those with fewer tries, so identical requests stay apart.
-- One that has been answered is never taken: its answer may have been lost, but it is as likely
-- that the same was asked again on purpose, and that the first try of that was lost.
-- A replay gives the same answer, and keeps the request for `ttl` milliseconds more.
-- In:  request_digest (a digest of who asks for what), number (0 for a first try), token, ttl,
--      answered_by (in a replay: the run whose answer this try is getting)
-- Out: { request }: the token of the first of its tries to arrive; or { answered_by }, the run of
--      the latest request that it may repeat, where all of those have been answered

local Batch = require('batch')
local Db = require('db')
local Keys = require('keys')

return function(args)
  local function tries(number, answered)
    return Keys.tries .. number .. (answered and ':answered:' or ':') .. args.request_digest
  end

  local function latest(answered)
    for number = args.number - 1, 0, -1 do
      local key = tries(number, answered)
      local found = answered and Db.call('ZRANGE', key, -1, -1, 'WITHSCORES') or Db.call('ZPOPMAX', key)
      if found[1] and found[2] + 0 > Batch.now_us then
        return found[1]
      end
    end
  end

  local mine, expiry = tries(args.number), Batch.now_us + args.ttl * 1000
  local request = Db.call('GET', Keys.try .. args.token)
  if request and args.answered_by and Db.call('ZREM', mine, request) == 1 then
    mine = tries(args.number, true)
    Db.call('ZADD', mine, expiry, args.answered_by)
  elseif request then
    Db.call('ZADD', mine, 'XX', expiry, request) -- Unless a later try has taken it.
  else
    request = latest(false)
    local answered_by = not request and latest(true)
    if answered_by then
      return cjson.encode({ answered_by = answered_by })
    end
    request = request or args.token
    Db.call('ZADD', mine, expiry, request)
  end
  Db.call('SET', Keys.try .. args.token, request, 'PX', args.ttl)
  Db.call('ZREMRANGEBYSCORE', mine, '-inf', Batch.now_us)
  Db.call('PEXPIRE', mine, args.ttl)
  return cjson.encode({ request = request })
end
