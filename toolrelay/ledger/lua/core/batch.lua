-- What the scripts of one batch share. Modules outlive a batch, so everything that a script may
-- change in memory is here, and `Batch.begin` resets it. Times are milliseconds on Redis's clock.

local Batch = {}

function Batch.begin(writes)
  Batch.writes = writes -- false for a query
  local clock = redis.call('TIME')
  Batch.now_us = clock[1] * 1e6 + clock[2]
  Batch.now = math.floor(Batch.now_us / 1000)
  Batch.loaded = {} -- runs and calls by id; see records.lua
  Batch.run_ids, Batch.call_keys = {}, {} -- the two parts of each call's id; see records.lua
  Batch.postponed, Batch.answers = {}, {} -- by key; see db.lua
  Batch.last_position = nil -- see index.lua
  Batch.changes, Batch.increments, Batch.runs_became_ready = {}, {}, false -- see changes.lua
  Batch.counting, Batch.counted_models = {}, {} -- the key of each one's counters; see stats.lua
  Batch.minutes = {} -- each tool's `START|TOOL`; see attempt_counts.lua
  Batch.model_breakers = {} -- each model's breaker, or false; see model_breakers.lua
  Batch.tallies = {} -- counters that are deleted at zero; see changes.lua
  Batch.usage = {} -- see journal.lua
  Batch.states, Batch.changed_states, Batch.saved = {}, {}, {} -- see placement/state.lua
  Batch.to_fill, Batch.slots_freed, Batch.placement_steps = {}, false, 0 -- see placement.lua
  Batch.pools_for = {} -- see pools.lua
  Batch.pools_changed = false -- see builds.lua
  Batch.users, Batch.changed_users = {}, {} -- see shares.lua
  Batch.texts = {} -- see text.lua
  Batch.allows_effects = false -- see restarts.lua
  Batch.memory_share = false -- see memory.lua
  Batch.sessions = {} -- see sessions.lua
  Batch.turn = Batch.now_us -- see lines.lua
  Batch.reported = {} -- the damaged records that this batch has reported
end

function Batch.begin_script(args)
  Batch.lease = args.lease -- the length of a lease
  Batch.emitted = nil -- a script that wants its events, each with its run's id, puts a list here
end

return Batch
