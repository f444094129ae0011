-- Pause, max_concurrency and rate_limit. They are enforced at the claim. Calls that must wait do
-- so in a line, and only as many are let go as could start.
--
-- A call passes up to three limits: its customer's own, its tool's, and one that its tool shares with
-- others (see shared_limits.lua). waiting.lua gives their keys. `limits` is { concurrency, rate, per,
-- own, shared }, each optional. The last two have the first three again, and `shared` has a `name`.

local Batch = require('batch')
local Candidates = require('candidates')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Keys = require('keys')
local Lines = require('lines')
local Records = require('records')
local SharedLimits = require('shared_limits')
local Waiting = require('waiting')

local Limits = {}

local RELEASE_BATCH = 200
local LONG_LINE = 100
local SECOND, HOUR = 1000, 3600000
-- A tool starts a moment after its claim, and not always the same moment. Counting each start for
-- this much longer keeps the rate true as the tool sees it.
local RATE_MARGIN = 100

-- What each kind of limit calls the place that is kept for a call, and an attempt's permit.
local OWN = { name = 'own', order = 1, place = 'has_customer_slot', permit = 'own_permit' }
local TOOL = { name = 'tool', order = 2, place = 'released', permit = 'permit' }
local SHARED = { name = 'shared', order = 3, place = 'has_shared_place', permit = 'shared_permit' }
local KINDS = { OWN, TOOL, SHARED }

local function kind_of(limit_key)
  return SharedLimits.name_in(limit_key) and SHARED or string.find(limit_key, '|', 1, true) and OWN or TOOL
end

function Limits.is_paused(limit_key)
  local shared = SharedLimits.name_in(limit_key)
  if shared then
    return SharedLimits.paused_until(shared) ~= nil
  end
  return Db.ask_once('EXISTS', Keys.paused .. limit_key) == 1
end

-- What the calls in this limit's line wait for.
function Limits.rules_of(limit_key)
  local shared = SharedLimits.name_in(limit_key)
  local rules = shared and SharedLimits.rules(shared) or Db.get_json(Keys.limits .. string.match(limit_key, '^[^|]*'))
  return rules and kind_of(limit_key) == OWN and (rules.own or {}) or rules or {}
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

local function keep_place(call, kind)
  call[kind.place] = true
  Db.call('SADD', Keys.released .. Waiting.limit_key(call, kind.name), call.id)
end

-- Gives how many it let go.
function Limits.release_held(limit_key)
  local held = Keys.held .. limit_key
  if Db.call('EXISTS', held) == 0 or Limits.is_paused(limit_key) then
    return 0
  end
  local kind, free, frees_at = kind_of(limit_key), capacity(limit_key, Limits.rules_of(limit_key))
  free = free - Db.call('SCARD', Keys.released .. limit_key)
  local taken, has_more = Lines.take(held, math.min(free, RELEASE_BATCH)), free > RELEASE_BATCH
  for _, id in ipairs(taken) do
    local call = Records.load_call(id)
    if call and call.waiting_for == 'limit' then
      if kind ~= SHARED or SharedLimits.deserves_place(call) then
        keep_place(call, kind)
      else
        call.passed_over, has_more = call.passed_over or 1, true
      end
      Waiting.enqueue(call)
    end
  end
  local next_look = math.min(frees_at or math.huge, Batch.now + Batch.lease / (kind == SHARED and 4 or 1))
  Deadlines.hasten('held', limit_key, has_more and Batch.now or next_look)
  return #taken
end

-- A call that was let go has a place kept for it until it starts, is parked or ends.
-- Gives the limit's key if it had one there.
local function drop_place(call, kind)
  if call[kind.place] then
    local limit_key = Waiting.limit_key(call, kind.name)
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
  if call.has_shared_place or call.released or call.has_customer_slot then
    pass_on(call, SHARED)
    pass_on(call, TOOL)
    pass_on(call, OWN)
  end
end

-- From the calls that have waited long for a slot. Gives how many calls it read.
function Limits.take_back_places(limit_key)
  local ids = kind_of(limit_key) == SHARED and Db.call('SRANDMEMBER', Keys.released .. limit_key, RELEASE_BATCH) or {}
  for _, id in ipairs(ids) do
    local call = Records.load_call(id)
    if call and SharedLimits.has_lost_place(call) then
      drop_place(call, SHARED)
      call.passed_over = (call.passed_over or 0) + 1
      Changes.save_call(call)
    end
  end
  return #ids
end

-- While it waits for one limit, a call keeps its places in those before. So it waits for each once.
function Limits.hold(call, kind)
  kind = kind or TOOL
  local limit_key = Waiting.limit_key(call, kind.name)
  drop_place(call, kind)
  Waiting.park(call, 'limit')
  call.held_own, call.held_shared = kind == OWN or nil, kind == SHARED or nil
  Lines.add(Keys.held .. limit_key, Records.run_of(call), call.id, call.position)
  if call.max_batch and kind ~= OWN then
    Candidates.add(call, 'held')
  end
  local soon = Records.run_of(call).attached -- See deadlocks.lua.
  Deadlines.hasten('stuck', 'limit ' .. limit_key, Batch.now + (soon and SECOND or HOUR))
  if kind ~= TOOL then
    Changes.tally(Keys.held_by_customer, call.tool, 1)
  end
  for later = #KINDS, kind.order + 1, -1 do
    pass_on(call, KINDS[later])
  end
end

local function passes(call, kind, limits)
  local limit_key = Waiting.limit_key(call, kind.name)
  if call[kind.place] then
    return not Limits.is_paused(limit_key) and capacity(limit_key, limits) > 0
  end
  if Limits.is_paused(limit_key) or Db.ask_once('ZCARD', Keys.held .. limit_key) > 0 then
    return false
  end
  local free = capacity(limit_key, limits)
  return free == math.huge or free > Db.call('SCARD', Keys.released .. limit_key)
end

local function join_shared(call, limits)
  local name = limits.shared and limits.shared.name
  if name ~= call.limit then -- Another version of its tool may have had another.
    pass_on(call, SHARED)
    call.limit = name
  end
  limits.shared = name and SharedLimits.rules(name, limits.shared)
end

-- True if it may start now. Otherwise it is held. Where its batch has started, `in_batch` says that
-- only its customer's own limits are left to pass.
function Limits.admit(call, limits, in_batch)
  if limits.shared or call.limit then
    join_shared(call, limits)
  end
  local full = limits.own and not passes(call, OWN, limits.own) and OWN
    or not in_batch and not passes(call, TOOL, limits) and TOOL
    or not in_batch and limits.shared and not passes(call, SHARED, limits.shared) and SHARED
  if not full then
    return true
  end
  Db.call('SET', Keys.limits .. call.tool, cjson.encode(limits))
  if limits.own and full ~= OWN then
    keep_place(call, OWN)
  end
  if full == SHARED then
    Db.call('SET', Keys.limits .. Waiting.limit_key(call, 'shared'), cjson.encode(limits.shared))
    if limits.concurrency or limits.rate then
      keep_place(call, TOOL)
    end
  end
  Limits.hold(call, full)
  Limits.release_held(Waiting.limit_key(call, full.name))
  return false
end

-- A permit names its call, so that it can be freed if the call's record is lost.
local function permit_of(call, attempt)
  return attempt.token .. ' ' .. call.id
end

local function take_permit(call, kind, limits, attempt)
  local limit_key = Waiting.limit_key(call, kind.name)
  drop_place(call, kind)
  if limits.concurrency or kind == SHARED then -- A worker may yet come that gives it a max_concurrency.
    attempt[kind.permit] = true
    Db.call('SADD', Keys.permits .. limit_key, permit_of(call, attempt))
  end
  if limits.rate then
    Db.call('ZADD', Keys.starts .. limit_key, Batch.now, attempt.token)
    Db.call('PEXPIRE', Keys.starts .. limit_key, limits.per + RATE_MARGIN)
    Limits.release_held(limit_key)
  end
end

function Limits.take_permits(call, limits, attempt, in_batch)
  if in_batch then
    pass_on(call, SHARED)
    pass_on(call, TOOL)
    limits = { own = limits.own }
  end
  if limits.concurrency or limits.rate or call.released then
    take_permit(call, TOOL, limits, attempt)
  end
  if limits.own or call.has_customer_slot then
    take_permit(call, OWN, limits.own or {}, attempt)
  end
  if limits.shared then
    call.passed_over = nil
    take_permit(call, SHARED, limits.shared, attempt)
  end
end

-- The call leaves its batch, whose function may be running still.
function Limits.hand_permits_on(call, attempt, heir)
  local next_attempt = Records.last_attempt(heir)
  for _, kind in ipairs({ TOOL, SHARED }) do
    if attempt[kind.permit] then
      local permits = Keys.permits .. Waiting.limit_key(call, kind.name)
      attempt[kind.permit], next_attempt[kind.permit] = nil, true
      Db.call('SREM', permits, permit_of(call, attempt))
      Db.call('SADD', permits, permit_of(heir, next_attempt))
    end
  end
end

-- A permit has no clock of its own: it lasts as long as the attempt's lease.
function Limits.free_permits(call, attempt)
  if not (attempt.permit or attempt.own_permit or attempt.shared_permit) then
    return
  end
  for i = 1, #KINDS do
    local kind = KINDS[i]
    if attempt[kind.permit] then
      local limit_key = Waiting.limit_key(call, kind.name)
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
