-- Every key and channel. A name that ends in a colon is a prefix. What varies always comes last,
-- so that no id from a caller can spell a key of another kind.

local Keys = {
  format = 'tr:format', -- the version of everything below
  migrating_from = 'tr:migrating-from', -- the earlier format, until all the data has moved
  deadlines = 'tr:deadlines', -- sorted set of `kind:id` by time; see core/timers.lua
  sweep = 'tr:sweep', -- hash: when the last sweep was, and until when leases are safe
  had_replicas = 'tr:had-replicas', -- a mark; see core/startup/note_replicas.lua

  run = 'tr:run:', -- hash of a run and its calls; see core/records.lua
  transcript = 'tr:transcript:', -- hash; see runs/transcript.lua
  events = 'tr:events:', -- list: the trace
  awaiting = 'tr:awaiting:', -- sorted set: the calls of a run's sub-agents that need a person
  idempotency = 'tr:idempotency:', -- hash: run, request
  tries = 'tr:tries:', -- sorted set: alike requests by try, answered or not; see match_try.lua
  try = 'tr:try:', -- the request that a try belongs to
  request_name = 'tr:request-name:', -- a run's id, or nothing if the request was withdrawn first
  continued = 'tr:continued:', -- the run that a message started after this one; see continuing.lua
  ready_runs = 'tr:ready-runs', -- sorted set by age
  ready_endings = 'tr:ready-endings', -- the same, for runs whose next step asks no model
  toolset = 'tr:toolset:', -- hash: tools, runs; see runs/toolsets.lua
  last_claim = 'tr:last-claim:', -- an orchestrator's last token, and the runs that it got
  run_index = 'tr:index:runs', -- see core/index.lua
  call_index = 'tr:index:calls',
  last_position = 'tr:last-position',

  queues = 'tr:queues', -- hash by name; see placement/state.lua for this and the next two
  pools = 'tr:pools',
  worker_states = 'tr:worker-states',
  pool_tools = 'tr:pool-tools:', -- set of `TOOL` and `TOOL@VERSION`
  room = 'tr:room:', -- see placement/slots.lua for this and the next
  slots = 'tr:slots:',
  messages = 'tr:celery:', -- list that one worker's Celery consumes; BROKER_PREFIX in work.py
  ready = 'tr:ready-calls:', -- sorted set of a queue's calls that wait to start, oldest first
  shares = 'tr:shares:', -- hash: the slots of a queue that each tenant and customer holds
  fair_line = 'tr:fair-line:', -- see placement/fair_queue.lua for this and the next three
  fair_customers = 'tr:fair-customers:',
  fair_tenants = 'tr:fair-tenants:',
  idle_tenants = 'tr:fair-idle-tenants:',
  low_passed = 'tr:fair-passed:', -- hash: how often each tenant's two priorities have competed
  suspects = 'tr:suspects:', -- see placement/isolation.lua for this and the next
  crashed = 'tr:crashed:',
  candidates = 'tr:batch-candidates:', -- see batches/candidates.lua for this and the next
  open_batch = 'tr:open-batch:',
  members = 'tr:batch-members:', -- see batches/members.lua for this and the next
  batched = 'tr:batched',
  running = 'tr:running', -- hash: count by queue
  running_for = 'tr:running-for:', -- hash: a queue's count by `TENANT|CUSTOMER`
  backlog = 'tr:backlog', -- hash: runs and calls under way, by tenant
  customer_backlog = 'tr:backlog-by-customer', -- sorted set of the same, by `TENANT|CUSTOMER_KEY`

  session = 'tr:session:', -- see sessions/sessions.lua
  session_calls = 'tr:session-calls:', -- sorted set: its calls that have not ended, in order
  session_marks = 'tr:session-mark:', -- the id of the parallel session that a conversation last used
  open_sessions = 'tr:open-sessions', -- sorted set of the keys that have a place, by id
  worker_sessions = 'tr:worker-sessions:', -- hash: `ID NAME` by key
  session_counts = 'tr:session-counts:', -- hash: how many of one kind each worker has
  idle_sessions = 'tr:idle-sessions:', -- sorted set of one kind's keys, by when each may next make room
  newcomers = 'tr:newcomers:', -- see sessions/newcomers.lua for this and the next
  newcomer_lines = 'tr:newcomer-lines:',

  line = 'tr:line:', -- see core/lines.lua for this and the next three
  line_customers = 'tr:line-customers:',
  line_tenants = 'tr:line-tenants:',
  line_passed = 'tr:line-passed:',

  paused = 'tr:paused:',
  held = 'tr:held:', -- sorted set: a tool's calls that wait for a limit, oldest first
  held_by_customer = 'tr:held-by-customer', -- hash: how many wait for a customer's or a shared limit, by tool
  released = 'tr:released:', -- set: those let go from there and not yet claimed
  limits = 'tr:limits:', -- what they wait for
  permits = 'tr:permits:', -- set of the attempts that count towards max_concurrency
  starts = 'tr:starts:', -- sorted set of the tokens that count towards rate_limit
  breaker = 'tr:breaker:',

  model_breakers = 'tr:model-gates', -- hash by model; see model_breakers.lua for this and the next four
  model_line = 'tr:model-line:', -- sorted set of the runs that wait to be let through
  model_untried = 'tr:model-untried:', -- those of them that it has not failed, which get its probes
  model_permits = 'tr:model-permits:', -- set of the runs that are asking it
  model_starts = 'tr:model-starts:', -- sorted set of the requests that count towards its rate_limit
  model_waiting = 'tr:model-waiting:', -- set of the parked runs that name it
  model_answered = 'tr:model-answered:', -- a mark, under a digest of a server and a model

  dedupe = 'tr:dedupe:', -- see repeats/dedupe.lua
  any_context = 'tr:any-context:', -- the dedupe key that a conversation last used, whatever its context
  alike = 'tr:alike:', -- sorted set of the fingerprints of a customer's equal calls that are in doubt
  unfinished = 'tr:unfinished:', -- see repeats/unfinished.lua for this and the next
  unvalidated = 'tr:unvalidated:',
  under_way = 'tr:under-way:', -- the id of a background call, by its arguments as they were sent
  waiters = 'tr:waiters:', -- sorted set of the repeats that wait for a dedupe key or a cache key
  repeats = 'tr:repeats:', -- set of the repeats that share a call's doubt

  cache = 'tr:cache:', -- see cache/cache.lua for this and the next three
  cache_order = 'tr:cache-order',
  cache_sizes = 'tr:cache-sizes',
  cache_by_run = 'tr:cache-by-run',
  cache_owners = 'tr:cache-owners', -- hash; see cache/cached_calls.lua

  workers = 'tr:workers', -- hash by name; see placement/catalog.lua for this and the next three
  queue_offers = 'tr:queue-offers',
  offers = 'tr:offered-tools',
  definitions = 'tr:definitions',
  catalog_revision = 'tr:catalog-revision',

  builds = 'tr:builds', -- hash by name; see builds/builds.lua
  deploys = 'tr:deploys', -- list of { build, at, queues }, newest first
  comparisons = 'tr:comparisons:', -- see builds/comparisons.lua
  watch = 'tr:watch:', -- see ejection/watch.lua

  counted_tools = 'tr:counted-tools', -- set
  tool_counts = 'tr:tool-counts:', -- hash; see stats/stats.lua
  by_second = 'tr:by-second:', -- sorted sets of its snapshots
  by_minute = 'tr:by-minute:', -- only until the archive has them
  attempt_counts = 'tr:attempt-counts:', -- see stats/attempt_counts.lua for this and the next two
  attempt_minutes = 'tr:attempt-minutes',
  build_counts = 'tr:build-counts:',
  counted_models = 'tr:counted-models',
  model_counts = 'tr:model-counts:',
  run_counts = 'tr:run-counts',

  storage = 'tr:storage', -- hash: the ids of the store and the database that it belongs with
  forgotten = 'tr:forgotten-runs', -- set; see restarts/commands/forget_run.lua
  storage_line = 'tr:storage-line:', -- sorted set of the runs and calls that wait for one of those
  failed_write = 'tr:failed-write:', -- a mark, for a lease after a write to one of those has failed
  folder = 'tr:folder:', -- hash: a folder's files in base64, where there is no store
  folder_users = 'tr:folder-users', -- hash; see store/folders.lua for this and the next three
  folder_holds = 'tr:folder-holds',
  held_folders = 'tr:held-folders',
  condemned = 'tr:condemned-folders',

  outbox = 'tr:outbox', -- sorted set of the runs to copy to the archive, by when they last changed
  archiver = 'tr:archiver', -- the orchestrator whose turn it is to copy them
  archive_requests = 'tr:archive-requests', -- see history/archive_requests.lua for this and the next
  archive_request_details = 'tr:archive-request-details',
  unreported = 'tr:unreported', -- see history/late_results.lua
  restore_token = 'tr:restore-token:', -- see history/restoring.lua
  staged = 'tr:staged:', -- the keys of a run that is coming back from the archive

  journal = 'tr:journal', -- stream of usage and audit entries for the archive; see history/journal.lua
  rewrite_owed = 'tr:rewrite-owed', -- see history/commands/claim_rewrite.lua for this and the next
  rewrite_pause = 'tr:rewrite-pause',
  tombstone = 'tr:tombstone:', -- a mark, for a run that was erased a short while ago

  damage = 'tr:damage', -- list of the latest reports; see core/damage.lua
  damage_count = 'tr:damage-count',
  set_aside = 'tr:damaged:', -- a key of the wrong type, under its old name
  nothing = 'tr:nothing', -- never written

  webhook_hosts = 'tr:webhook-hosts', -- set
  webhooks = 'tr:webhooks:', -- sorted set of a host's deliveries, by when they are due

  alert_checker = 'tr:alert-checker', -- the orchestrator whose turn it is to check their conditions
  alert_check = 'tr:alert-check', -- hash: the last check's revision and time, and what it remembered
  open_alerts = 'tr:open-alerts', -- hash of those that are pending or firing
  ended_alerts = 'tr:ended-alerts', -- list, newest first
  alert_receivers = 'tr:alert-receivers', -- sorted set, by when an orchestrator last had each
  alert_line = 'tr:alert-line:', -- see alerts/alerts.lua for this and the next
  alert_messages = 'tr:alert-messages:',

  -- Only migrations use these.
  shared_formats = 'tr:formats', -- hash: which formats' processes could work side by side
  erasure = 'tr:erasure:', -- hash: what an erasure is for, and its counts
  erasures = 'tr:erasures', -- sorted set of the open ones
  erasing = 'tr:erasing:', -- sets of the runs and folders that one has yet to erase, or has erased
  format_1_offers = 'tr:offers', -- hash: each live worker's tools
  format_1_published = 'tr:published', -- hash: each queue's last known tools
  format_6_ready = 'tr:ready:', -- sorted set of a queue's calls that had a message
  format_6_lined = 'tr:lined:', -- sorted set of those that had none yet
  format_6_heads = 'tr:heads:',
  format_6_slots = 'tr:slots',

  -- signals.py subscribes to these.
  ready_signal = 'tr:signal:ready',
  attention_signal = 'tr:signal:attention',
  events_signal = 'tr:signal:events:',
}

return Keys
