-- Storing a new run, for a caller or as a sub-agent.

local Backlog = require('backlog')
local Batch = require('batch')
local Changes = require('changes')
local Deadlines = require('deadlines')
local Folders = require('folders')
local Index = require('index')
local Journal = require('journal')
local Keys = require('keys')
local RunState = require('run_state')
local Transcript = require('transcript')
local Turns = require('turns')

local Creating = {}

-- `new` is { run, fields, plan }, and may have turn, files and folders.
function Creating.store(new)
  local run = new.run
  run.status, run.created_at, run.position = 'queued', Batch.now, Index.position_at(Index.take_positions(1))
  run.iterations, run.call_count, run.events, run.transcript_bytes = 0, 0, 0, 0
  run.open, run.live, run.pending, run.written_bytes = 0, 0, 0, 0
  if run.said and not run.forked_from and not run.parent_call_id then
    run.heard_at = Batch.now
  end
  run.untold_since = run.learns_of and Batch.now or nil
  run.usage = { prompt_tokens = 0, completion_tokens = 0, total_tokens = 0 }
  Batch.loaded[run.id] = run
  Changes.of(run).fields = new.fields
  if new.folders then
    Folders.use(run, new.folders)
    Folders.give_files(run, new.files)
    Folders.end_hold(new.own_folder)
  end
  Transcript.write(run, 'plan', new.plan)
  Index.add(Keys.run_index, run, { 'open', unpack(Index.run_facets(run)) })
  if run.time_left then
    Deadlines.set('timeout', run.id, Batch.now + run.time_left)
  end
  Backlog.count(run, 1)
  Journal.count(run, run.model, nil, { runs = 1 })
  Changes.emit(run, 'run.created', { model = run.model })
  if new.turn then
    run.status, run.started_at = 'running', Batch.now
    Turns.add(run, new.turn)
  end
  if run.open == 0 then
    RunState.make_ready(run)
  end
end

return Creating
