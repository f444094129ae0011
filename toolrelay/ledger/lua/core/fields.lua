-- Every field of a stored run, call and attempt, with its type. `!` marks those that are always
-- there. Times and durations are milliseconds. A test fails if a script uses a field that is not
-- here. A record may also hold fields of a later format: the scripts keep them and ignore them.

local Fields = {}

local DECLARED = {}

DECLARED.run = {
  id = 'string!',
  tenant = 'string!',
  customer = 'string',
  priority = 'string', -- 'low', or absent
  secrets = 'string', -- 'held' while its hash has them, and then 'gone'
  conversation_id = 'string!',
  -- A sub-agent has its parent's values of the next five, since its task is not a user's message.
  scope = 'string', -- given calls that name no conversation: a digest of key, tenant, customer and context
  said = 'string', -- a digest of the number of user messages in its input, and of the last one
  heard_at = 'number', -- with `said`, except in a fork: when the request came
  spoke = 'boolean', -- the request brought a new user message, and not a history that may be sent again
  -- Its history may go on from a conversation that it could not be placed in: 'ambiguous' where
  -- several fit, and 'unchecked' where the database or the store was down.
  unplaced = 'string',
  learns_of = 'table', -- the set of the keys of earlier runs' calls whose results no reply has followed yet
  asked_digest = 'string', -- this and the next find it for a later request: see histories.py
  answer_digest = 'string',
  title = 'string',
  model = 'string', -- absent where the run only makes the calls that it was given
  position = 'string!', -- its place in the index
  idempotency = 'string', -- the digest of its idempotency key
  request_digest = 'string', -- of the request that had that key, if the archive is to keep the key
  automatic_key = 'boolean', -- a client made that key up, and needs it only while it retries
  webhook_host = 'string',
  retention = 'number!',
  fail_fast = 'boolean', -- the first call that fails ends the run
  previous_run_id = 'string',
  forked_from = 'string',
  linked = 'boolean', -- its plan links to the messages of one of those two, which must then be kept
  branch = 'string', -- the fork that it is or goes on from, or the sub-agent that it goes on from
  parent_call_id = 'string', -- the call that it is the sub-agent of; see family.lua for the next five
  attached = 'boolean', -- it is counted among its parent's `agents`
  agents = 'number', -- its sub-agents that have anything under way
  tree = 'number', -- in a top run: how many runs below it have not ended
  agent_usage = 'table', -- what the runs below it have used
  estimated_tokens = 'number', -- what it and the runs below it used unreported: for limits only
  token_limit = 'number', -- its max_total_tokens
  toolset = 'string', -- the digest of its tools, from its first request on

  status = 'string!',
  stop_reason = 'string',
  error = 'table',
  output_is = 'string', -- 'json' if it fits the run's schema, or 'refusal'
  usage = 'table!',
  created_at = 'number!',
  started_at = 'number',
  ended_at = 'number',
  time_left = 'number', -- of its run_timeout, when its clock last stopped
  retained = 'boolean', -- nothing is under way, and its retention is running
  version = 'number', -- how often it was written since it ended: the archive keeps the highest
  restored = 'boolean', -- it has come back from the archive
  moving = 'boolean', -- the archive has it, and it is being deleted here

  iterations = 'number!',
  call_count = 'number!',
  retries = 'number', -- how many calls operators have retried
  events = 'number!',
  transcript_bytes = 'number', -- absent in format 1
  written_bytes = 'number', -- all that was ever written to its hash and its trace; absent before format 7
  open = 'number!', -- calls that the next turn waits for
  live = 'number!', -- calls that have not ended, background calls included
  pending = 'number!', -- webhooks to deliver, threads that would not stop, and open doubts
  webhooks = 'number', -- how many of those are webhooks
  sending = 'number', -- how many of its webhooks are in flight
  awaiting = 'number', -- calls that the next turn waits for, and that wait for approval
  asked = 'number', -- the same for an answer
  awaiting_in_children = 'number', -- the same for either, in its sub-agents
  clock_stopped = 'boolean', -- one of those three is above zero
  direct = 'boolean', -- every call of the last turn is return_direct, and none has failed
  failure = 'string', -- under fail_fast, why the run must end

  detached = 'number', -- its detached calls that have not ended: see detaching.lua
  stopping = 'table', -- the set of those that the model has just cancelled, which the next turn waits for
  own_tools = 'boolean', -- toolrelay's own tools have joined its list
  received = 'number', -- how many items its inbox has ever had: see inbox.lua
  taken = 'number', -- how many of them the model has been sent
  last_message = 'table', -- { number, at } of the last item that is a user's message
  untold_since = 'number', -- when a call failed that may have had its effect, until the model has replied
  replied = 'boolean', -- the model has replied since that message, or since the start

  token = 'string', -- of the orchestrator that holds its lease
  notes = 'number', -- the last note that this orchestrator added to the trace
  read = 'table', -- { by, token, bytes }: the last claim, if its orchestrator keeps the transcript
  takeovers = 'number', -- leases that have lapsed during this turn

  asking = 'string', -- the model that the holder of its lease may ask
  permit = 'boolean', -- it is among that model's permits
  tries = 'table', -- what has become of this turn so far: see model_waits.lua
  waiting_for = 'string', -- 'model', 'storage' or 'calls' while it is parked
  waiting_because = 'table', -- { type, message }
  storage_kind = 'string', -- which storage it waits for: see storage_waits.lua
  storage_waits = 'number', -- how often this step has waited for one
  lines = 'table', -- the models in whose lines it stands
  let_go = 'string', -- the model from whose line it has just been let go
}

DECLARED.call = {
  id = 'string!',
  tool_call_id = 'string!',
  tool = 'string!',
  customer = 'string', -- its run's
  version = 'string', -- absent where there is no such tool, and so are the next two
  queue = 'string',
  queue_timeout = 'number',
  iteration = 'number!',
  position = 'string!',
  idempotency_key = 'string!',
  background = 'boolean',
  detached = 'boolean', -- the model has gone on without it, and gets its result later
  will_detach = 'boolean', -- it has a deadline for that
  return_direct = 'boolean',
  screened = 'boolean', -- its tool has approval, dedupe or a cache, which may end it without an attempt
  session = 'table', -- its ticket: see sessions.lua
  retry_of = 'string',
  retried_by = 'string',
  in_bulk = 'boolean', -- it is a retry that nobody chose by itself

  status = 'string!',
  error = 'table',
  has_whole = 'boolean', -- its content was cut, and the model can read on: see transcript.lua
  progress = 'table',
  cancelling = 'boolean',
  created_at = 'number!',
  started_at = 'number',
  ended_at = 'number',

  waiting_for = 'string', -- see waiting.lua
  queued_at = 'number', -- since when it has waited for a worker
  lane = 'string', -- it is ready, and waits here for a slot: see fair_queue.lua
  placed_on = 'string', -- the worker whose slot it holds
  taken_up = 'boolean', -- that worker has it in hand
  in_reserve = 'boolean', -- its slot is one of those kept for new customers: see shares.lua
  max_batch = 'number', -- its tool takes batches, and this call's may be this large
  leads = 'boolean', -- its worker has yet to gather a batch into its slot: see batches/candidates.lua
  batch = 'string', -- the token of the batch that it is in: see batches/members.lua
  shares_slot = 'boolean', -- another call of that batch holds the slot
  missed_by = 'table', -- the set of workers that were given it and did not start it
  can_inline = 'boolean', -- its first message may carry its arguments
  crashes = 'number', -- how many workers have vanished with it; see isolation.lua for this and the next
  group = 'number', -- it may share a worker only with this many suspects, itself included
  released = 'boolean', -- it has left its tool's line, and a place is kept for it
  has_customer_slot = 'boolean', -- the same for its customer's own limits
  held_own = 'boolean', -- it waits for those limits, and not for the tool's
  limit = 'string', -- the name of its tool's shared limit; see shared_limits.lua for the next three
  has_shared_place = 'boolean',
  held_shared = 'boolean',
  passed_over = 'number', -- how often it has lost its place there, for want of a slot
  storage_kind = 'string', -- this and the next are as in a run
  storage_waits = 'number',
  twin = 'string', -- the dedupe key or cache key that it waits for

  revision = 'number', -- grows each time a person is asked, and each time one decides
  asked_version = 'string', -- the version of the tool that the person was asked about
  decision = 'table', -- the last one: { revision, at }, and the digest of an answer
  approved = 'boolean',
  edited = 'string', -- the digest of the arguments that the person approved instead
  edited_earlier = 'boolean',
  decided_by = 'string',
  decided_by_person = 'string',

  attempts = 'table',
  timeout = 'number', -- this and the next three are copied from the worker's policy at each claim
  max_attempts = 'number',
  idempotent = 'boolean',
  breaker = 'table',
  retried_after = 'table', -- until it ends, the last error that a retry followed: see failures.lua
  unclaimed = 'string', -- the token of the last result that came with no claim
  checkpointed = 'boolean', -- its run's hash has a checkpoint for it
  lingering = 'boolean', -- the thread of its last attempt would not stop

  fingerprint = 'string', -- see records/repeat_keys.py for this and the next two
  context_digest = 'string',
  alike = 'string',
  dedupe = 'table', -- { key, ttl, any_context, arguments } of the entry that it holds
  deduped = 'table', -- the same, once it has ended and left its outcome there: see take_effect.lua
  followed = 'boolean', -- it is in a record of unfinished.lua
  under_way = 'string', -- the key under which it keeps the same background call from starting
  remembered_under = 'string', -- the key of the entry that says that it may have happened
  holds_run = 'boolean', -- its doubt is counted in its run's `pending`
  duplicate_of = 'string',
  cache = 'table', -- { key, life, max_bytes }: where its result is to be kept; see cached_calls.lua
  cache_waits = 'number', -- how often it has waited for an equal call's result
  cached = 'boolean', -- it was given a stored result
  completion = 'table', -- of a deferred call that has started: see completions.lua
  choices = 'table', -- the answers that its question allows
  child_run_id = 'string',
  delegates = 'boolean', -- its tool is a sub-agent, so an attempt has no effect of its own
  in_doubt = 'boolean',
  resolution = 'table',
}

DECLARED.attempt = {
  worker = 'string!',
  build = 'string', -- its worker's
  token = 'string!',
  queued_at = 'number!',
  started_at = 'number!',
  session = 'table', -- what its worker was told of its session: see session_calls.lua
  returned = 'boolean', -- the tool has returned, and its result is on the way
  ended_at = 'number',
  outcome = 'string',
  error_type = 'string',
  harmless = 'boolean', -- it is known to have had no effect
  among_others = 'boolean', -- another call may have crashed or hung it, so max_attempts does not count it
  drained = 'boolean', -- a routine stop cut it off, so max_attempts does not count it either
  advanced = 'boolean', -- it has saved a new checkpoint
  permit = 'boolean', -- it counts towards max_concurrency
  own_permit = 'boolean', -- and towards max_concurrency_per_customer
  shared_permit = 'boolean', -- and towards its shared limit
  batch = 'string', -- the token of the batch that it ran in
  batch_size = 'number', -- how many calls that had, and which of them this was
  batch_place = 'number',
  batch_served = 'boolean', -- another of them did not fail
  reported = 'string', -- 'in_time' or 'late', once its worker has reported it
  exited = 'boolean', -- its lingering thread has exited
}

-- Built at the first use, because Redis offers no `pairs` while it loads a library.
local shapes = {}

local function shape_of(kind)
  local shape = { types = {}, required = {} }
  for name, declared in pairs(DECLARED[kind]) do
    shape.types[name] = string.match(declared, '%a+')
    shape.required[#shape.required + 1] = shape.types[name] ~= declared and name or nil
  end
  shapes[kind] = shape
  return shape
end

-- What is wrong with a decoded record, or nothing.
function Fields.fault(kind, record)
  if type(record) ~= 'table' then
    return 'It is not a JSON object.'
  end
  local shape = shapes[kind] or shape_of(kind)
  for _, name in ipairs(shape.required) do
    if not record[name] then
      return 'It has no ' .. name .. '.'
    end
  end
  for name, value in pairs(record) do
    local expected = shape.types[name]
    if value and expected and type(value) ~= expected then
      return 'Its ' .. name .. ' is not a ' .. expected .. '.'
    end
  end
  for i = 1, kind == 'call' and record.attempts and #record.attempts or 0 do
    local fault = Fields.fault('attempt', record.attempts[i])
    if fault then
      return 'Attempt ' .. i .. ' is damaged. ' .. fault
    end
  end
end

return Fields
