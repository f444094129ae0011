-- Pause, max_concurrency and rate_limit. They are enforced at the claim. Calls that must wait do
-- so in a line, and only as many are let go as could start.
--
-- A call passes two limits: its customer's own, and then its tool's. waiting.lua gives their keys.
-- `limits` is { concurrency, rate, per, own }, each optional. `own` has the first three again.

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')
local Waiting = require('waiting')

local Limits = {}

local RELEASE_BATCH = 200
local LONG_LINE = 100
local SECOND, HOUR = 1000, 3600000
-- A tool starts a moment after its claim, and not always the same moment. Counting each start for
-- this much longer keeps the rate true as the tool sees it.
local RATE_MARGIN = 100

-- What each kind of limit calls the place that is kept for a call, and an attempt's permit.
local TOOL = { place = 'released', permit = 'permit' }
local OWN = { place = 'has_customer_slot', permit = 'own_permit', own = true }
local KINDS = { TOOL, OWN }

function Limits.is_paused(tool)
  return Db.ask_once('EXISTS', Keys.paused .. tool) == 1
end

-- How many more could start now and, under a rate, when the next start will be freed.
local function capacity(limit_key, limits)
  local free, frees_at = math.huge, nil
  if limits.concurrency then
    free = limits.concurrency - Db.call('SCARD', Keys.permits .. limit_key)
  end
  if limits.rate then
    local starts, span = Keys.starts .. limit_key, limits.per + RATE_MARGIN
    Db.call('ZREMRANGEBYSCORE', starts, '-inf', Batch.now - span)
    free = math.min(free, limits.rate - Db.call('ZCARD', starts))
    local oldest = Db.call('ZRANGE', starts, 0, 0, 'WITHSCORES')[2]
    frees_at = oldest and oldest + span
  end
  return free, frees_at
end

-- Gives how many it let go.
function Limits.release_held(limit_key)
  local held, tool = Keys.held .. limit_key, string.match(limit_key, '^[^|]*')
  if Db.call('EXISTS', held) == 0 or Limits.is_paused(limit_key) then
    return 0
  end
  local kind, limits = limit_key == tool and TOOL or OWN, Db.get_json(Keys.limits .. tool) or {}
  local free, frees_at = capacity(limit_key, kind.own and (limits.own or {}) or limits)
  free = free - Db.call('SCARD', Keys.released .. limit_key)
  local taken = Lines.take(held, math.min(free, RELEASE_BATCH))
  for _, id in ipairs(taken) do
    local call = Records.load_call(id)
    if call and call.waiting_for == 'limit' then
      call[kind.place] = true
      Db.call('SADD', Keys.released .. limit_key, id)
      Waiting.enqueue(call)
    end
  end
  local next_look = math.min(frees_at or math.huge, Batch.now + Batch.lease)
  Deadlines.set('held', limit_key, free > RELEASE_BATCH and Batch.now or next_look)
  return #taken
end

-- A call that was let go has a place kept for it until it starts, is parked or ends.
-- Gives the limit's key if it had one there.
local function drop_place(call, kind)
  if call[kind.place] then
    local limit_key = Waiting.limit_key(call, kind.own)
    call[kind.place] = nil
    Db.call('SREM', Keys.released .. limit_key, call.id)
    return limit_key
  end
end

local function pass_on(call, kind)
  local limit_key = drop_place(call, kind)
  if limit_key then
    Limits.release_held(limit_key)
  end
end

function Limits.pass_place_on(call)
  pass_on(call, TOOL)
  pass_on(call, OWN)
end

-- While it waits for its tool, a call keeps any place with its customer. So it waits for each once.
function Limits.hold(call, own)
  drop_place(call, own and OWN or TOOL)
  Waiting.park(call, 'limit')
  call.held_own = own or nil
  Lines.add(Keys.held .. Waiting.limit_key(call, own), Records.run_of(call), call.id, call.position)
  local soon = Records.run_of(call).attached -- See deadlocks.lua.
  Deadlines.hasten('stuck', 'limit ' .. Waiting.limit_key(call, own), Batch.now + (soon and SECOND or HOUR))
  if own then
    Changes.tally(Keys.held_by_customer, call.tool, 1)
    pass_on(call, TOOL)
  end
end

local function passes(call, kind, limits)
  local limit_key = Waiting.limit_key(call, kind.own)
  if call[kind.place] then
    return not Limits.is_paused(limit_key) and capacity(limit_key, limits) > 0
  end
  if Limits.is_paused(limit_key) or Db.ask_once('ZCARD', Keys.held .. limit_key) > 0 then
    return false
  end
  local free = capacity(limit_key, limits)
  return free == math.huge or free > Db.call('SCARD', Keys.released .. limit_key)
end

-- True if it may start now. Otherwise it is held.
function Limits.admit(call, limits)
  local own = limits.own and not passes(call, OWN, limits.own)
  if not own and passes(call, TOOL, limits) then
    return true
  end
  if limits.own and not own then
    call.has_customer_slot = true
    Db.call('SADD', Keys.released .. Waiting.limit_key(call, true), call.id)
  end
  Db.call('SET', Keys.limits .. call.tool, cjson.encode(limits))
  Limits.hold(call, own)
  Limits.release_held(Waiting.limit_key(call, own))
  return false
end

-- A permit names its call, so that it can be freed if the call's record is lost.
local function permit_of(call, attempt)
  return attempt.token .. ' ' .. call.id
end

local function take_permit(call, kind, limits, attempt)
  local limit_key = Waiting.limit_key(call, kind.own)
  drop_place(call, kind)
  if limits.concurrency then
    attempt[kind.permit] = true
    Db.call('SADD', Keys.permits .. limit_key, permit_of(call, attempt))
  end
  if limits.rate then
    Db.call('ZADD', Keys.starts .. limit_key, Batch.now, attempt.token)
    Db.call('PEXPIRE', Keys.starts .. limit_key, limits.per + RATE_MARGIN)
    Limits.release_held(limit_key)
  end
end

function Limits.take_permits(call, limits, attempt)
  take_permit(call, TOOL, limits, attempt)
  if limits.own or call.has_customer_slot then
    take_permit(call, OWN, limits.own or {}, attempt)
  end
end

-- A permit has no clock of its own: it lasts as long as the attempt's lease.
function Limits.free_permits(call, attempt)
  for i = 1, #KINDS do
    local kind = KINDS[i]
    if attempt[kind.permit] then
      local limit_key = Waiting.limit_key(call, kind.own)
      attempt[kind.permit] = nil
      -- In format 1 a permit is the token alone.
      Db.call('SREM', Keys.permits .. limit_key, permit_of(call, attempt), attempt.token)
      Limits.release_held(limit_key)
    end
  end
end

-- Send a call towards a worker. Behind a long line it would only come back, and meanwhile crowd
-- the queue's other tools; so it joins the line at once, unless dedupe or a person may settle it.
function Limits.dispatch(call)
  if not call.screened and Db.ask_once('ZCARD', Keys.held .. call.tool) >= LONG_LINE then
    Limits.hold(call)
  else
    Waiting.enqueue(call)
  end
end

return Limits
