-- Store a model's turn and enqueue its calls, or end the run, or both; or record that a request
-- failed, so that another is made. It spends the token, so a replay changes nothing.
-- In:  id, token, and any of request { how, toolset, tools, origin }, usage (the run's new totals),
--      spent (what they grew by), passed_up (the same for its ancestors), estimated_tokens, response,
--      trimming { cut, left_out, hides_results },
--      taken (how many items of the inbox the request had), failure, turn, ending
-- Out: { committed }, with { goes_on } if the ending was only a reply; or { needs_tools } with nothing changed

local Changes = require('changes')
local Db = require('db')
local Detaching = require('detaching')
local Ending = require('ending')
local Family = require('family')
local Inbox = require('inbox')
local ModelBreakers = require('model_breakers')
local Journal = require('journal')
local Keys = require('keys')
local ModelWaits = require('model_waits')
local OwnCalls = require('own_calls')
local Records = require('records')
local Replies = require('replies')
local Replying = require('replying')
local RunState = require('run_state')
local Stats = require('stats')
local Toolsets = require('toolsets')
local Transcript = require('transcript')
local Turns = require('turns')

local YEAR = 365 * 86400000

local function note_request(run, request)
  if request.how then
    Transcript.write(run, 'request:' .. run.iterations + 1, request.how)
  end
  if request.origin then
    Db.call('SET', Keys.model_answered .. request.origin, '', 'PX', YEAR)
  end
end

local function note_trimming(run, model, trimming)
  if trimming.cut then
    Transcript.write(run, 'cut:' .. run.iterations + 1, trimming.cut)
  end
  if trimming.hides_results then
    Transcript.offer_own_tools(run)
  end
  if trimming.left_out then
    trimming.left_out.model, trimming.left_out.iteration = model, run.iterations + 1
    Changes.emit(run, 'run.trimmed', trimming.left_out)
  end
end

local function note_response(run, model, response, turn)
  local counts = Stats.model_counts(model)
  Stats.observe(counts, 'duration', response.duration_ms)
  Changes.increment(counts, 'tokens:prompt', response.prompt_tokens)
  Changes.increment(counts, 'tokens:completion', response.completion_tokens)
  response.model, response.iteration, response.calls = model, run.iterations + 1, turn and #turn.calls or 0
  if turn and turn.own_calls then
    response.calls = response.calls + #turn.own_calls
  end
  Changes.emit(run, 'model.responded', response)
end

local function note_failure(run, model, failure, retrying)
  Stats.count_error(Stats.model_counts(model), failure.error.type)
  if retrying then
    ModelWaits.failed(run, model, failure)
    Changes.emit(run, 'model.retrying', {
      model = model,
      iteration = run.iterations + 1,
      attempt = run.tries.failed[model],
      error_type = failure.error.type,
      message = failure.error.message,
      delay = failure.pause / 1000,
    })
  end
end

return function(args)
  local run, request, failure = Records.load_run(args.id), args.request or {}, args.failure
  if not run or run.token ~= args.token then
    return Replies.json({ committed = false })
  elseif request.toolset and not Toolsets.fix(run, request.toolset, request.tools) then
    return Replies.json({ needs_tools = true })
  end

  local model = run.asking or run.model
  note_request(run, request)
  if args.trimming then
    note_trimming(run, model, args.trimming)
  end
  if args.taken then
    Inbox.take(run, args.taken)
  end
  for name, total in pairs(args.usage or {}) do
    run.usage[name] = total
  end
  if args.spent then
    Journal.count(run, model, nil, args.spent)
    Family.pass_usage_up(run, args.passed_up or {})
  end
  if args.estimated_tokens then
    Family.count_estimate(run, args.estimated_tokens)
  end
  if failure and failure.outage then
    ModelBreakers.failed(model, run, failure.error, failure.retry_after)
  elseif failure or args.response then
    ModelBreakers.answered(model)
  end
  if failure then
    note_failure(run, model, failure, not args.ending)
  elseif args.response then
    note_response(run, model, args.response, args.turn)
  end
  if args.turn then
    run.tries = nil
    Turns.add(run, args.turn)
    if args.turn.own_calls then
      OwnCalls.answer(run, args.turn.own_calls)
    end
    if Inbox.has_unread_message(run) then -- It came while the model was writing.
      Detaching.detach_open(run)
    end
  end

  -- Only now: had the turn failed half-way, its orchestrator would need the token to end the run.
  local had_permit = run.permit
  RunState.drop_lease(run)
  run.takeovers, run.storage_waits = nil, nil
  if had_permit then
    ModelWaits.let_go(model, 2) -- Its own place, and the one that an answer adds to a window.
  end
  if not args.ending then
    Inbox.wake(run)
  elseif Replying.in_place_of(run, args.ending) then
    return Replies.json({ committed = true, goes_on = true })
  else
    Ending.end_run(run, args.ending)
  end
  return Replies.json({ committed = true })
end
