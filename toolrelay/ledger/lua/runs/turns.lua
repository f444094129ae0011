-- Adding a turn's calls to a run.

local Backlog = require('backlog')
local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')
local Limits = require('limits')
local Repeats = require('repeats')
local SessionCalls = require('session_calls')
local Settle = require('settle')
local Transcript = require('transcript')

local Turns = {}

local MAX_INLINE_BYTES = 1024

function Turns.idempotency_key(call_id)
  return string.sub(redis.sha1hex(call_id), 1, 32)
end

function Turns.new_call(run, key, fields, position)
  local call = fields
  call.id, call.customer = run.id .. '.' .. key, run.customer
  call.idempotency_key = call.idempotency_key or Turns.idempotency_key(call.id)
  call.created_at, call.position = Batch.now, Index.position_at(position)
  Batch.loaded[call.id], Batch.run_ids[call.id], Batch.call_keys[call.id] = call, run.id, key
  run.live = run.live + 1
  Backlog.count(run, 1)
  local facets = Index.call_facets(call, run)
  facets[#facets + 1] = 'open'
  Index.add(Keys.call_index, call, facets)
  Changes.save_call(call)
  return call
end

local function add_call(run, asked, tool, position)
  local under_way, ticket
  if asked.repeats then
    asked.refusal, under_way = Repeats.judge_detached(run.id .. '.' .. asked.repeats)
  end
  if tool.session and not asked.refusal then
    ticket, asked.refusal = SessionCalls.ask(run, tool.session, Index.position_at(position), asked.expects_session)
  end
  if tool.background and not asked.refusal then
    local context = Changes.of(run).fields.context or Db.call('HGET', Keys.run .. run.id, 'context')
    asked.refusal, under_way = Repeats.judge_background(run, asked, context)
  end
  local call = Turns.new_call(run, asked.key, {
    tool_call_id = asked.tool_call_id,
    tool = asked.tool,
    iteration = run.iterations,
    queue = tool.queue,
    version = tool.version,
    queue_timeout = tool.queue_timeout,
    screened = tool.screened or nil,
    max_batch = tool.max_batch,
    session = ticket,
    return_direct = tool.return_direct or nil,
    background = tool.background and not asked.refusal or nil,
    duplicate_of = asked.refusal and under_way,
  }, position)
  Changes.set_field(call, 'arguments', asked.arguments)
  if call.background then
    run.direct = nil
    Repeats.accept(call, run, under_way)
    Transcript.write(run, 'notice:' .. asked.key, 'Accepted as call ' .. call.id .. '. It will finish in the '
      .. 'background, and its result will not appear here. Do not wait for it or make it again.')
  else
    run.open = run.open + 1
  end
  if tool.detach_after and run.model and not asked.refusal then
    call.will_detach = true
    Deadlines.set('detach', call.id, Batch.now + tool.detach_after)
  end
  return call
end

-- Not where a stale message would run approval hooks, nor where it would be large.
local function is_small(call, arguments, context_bytes)
  return not call.screened and #arguments + context_bytes + #call.tool_call_id <= MAX_INLINE_BYTES
end

-- `turn` is { message, note, tools, calls }: see encode_turn in codec.py.
function Turns.add(run, turn)
  run.iterations = run.iterations + 1
  run.call_count = run.call_count + #turn.calls
  run.direct = turn.calls[1] and true
  local fields = Changes.of(run).fields
  Transcript.write(run, 'turn:' .. run.iterations, turn.message)
  if turn.native then
    Transcript.write(run, 'native:' .. run.iterations, turn.native)
  end
  if turn.note then
    Transcript.write(run, 'note:' .. run.iterations, turn.note)
  end
  for name, tool in pairs(turn.tools) do
    fields['policy:' .. name .. '@' .. tool.version] = tool.policy
  end

  -- All are counted before any can end, or the first refusal would make the run ready.
  local calls, ordered_keys = {}, {}
  local first = turn.calls[1] and Index.take_positions(#turn.calls)
  for i, asked in ipairs(turn.calls) do
    calls[i] = add_call(run, asked, turn.tools[asked.tool] or {}, first + i - 1)
    ordered_keys[i] = asked.key
  end
  fields['keys:' .. run.iterations] = calls[1] and table.concat(ordered_keys, ' ')
  local context_bytes = fields.context and #fields.context or Db.call('HSTRLEN', Keys.run .. run.id, 'context')
  for i, call in ipairs(calls) do
    if turn.calls[i].refusal then
      Settle.call(call, turn.calls[i].refusal)
    else
      Changes.emit_call(call, 'call.queued', { queue = call.queue })
      call.can_inline = is_small(call, turn.calls[i].arguments, context_bytes) or nil
      if call.session then
        SessionCalls.begin(call)
      else
        Limits.dispatch(call)
      end
    end
  end
end

return Turns
