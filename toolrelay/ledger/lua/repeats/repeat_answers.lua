-- What a repeat is told. repeats.lua chooses among these.

local Batch = require('batch')
local References = require('references')

local Answers = {}

local MAX_QUOTED_BYTES = 500
local UNITS = { { 'day', 86400000 }, { 'hour', 3600000 }, { 'minute', 60000 }, { 'second', 1000 } }

local NOT_RUN = 'This call was not run. '
local IF_IT_READS = ' A tool that only reads should be marked `idempotent=True`.'

-- The start of a text from the ledger, cut between characters. Nothing if it is in the store.
local function quote(text)
  if not text or References.is_marked(text) then
    return nil
  elseif #text <= MAX_QUOTED_BYTES then
    return text
  end
  return (string.gsub(string.sub(text, 1, MAX_QUOTED_BYTES), '[\192-\255][\128-\191]*$', '')) .. '...'
end

local function ago(at)
  for _, unit in ipairs(at and UNITS or {}) do
    local count = math.floor((Batch.now - at) / unit[2])
    if count >= 2 then
      return count .. ' ' .. unit[1] .. 's ago'
    end
  end
  return at and 'a moment ago' or 'earlier'
end

local function already_done(text)
  text = NOT_RUN .. text
  return { status = 'tool_error', content = text, error = { type = 'already_done', message = text } }
end

local function resolve(call)
  return '`toolrelay resolve ' .. call.id .. ' --did-not-happen`'
end

local function to_run_anyway(call)
  return ' If it is really needed again, an operator can run `toolrelay retry ' .. call.id .. '`.'
end

local function copy_of(call, outcome, note)
  return {
    status = outcome.status,
    -- A direct result is read by the user, and not by the model.
    content = call.return_direct and outcome.content or References.with_note(note, outcome.content),
    result = outcome.result,
    whole = not call.return_direct and outcome.whole or nil,
    files = outcome.files,
    folders = outcome.folders,
  }
end

function Answers.same_result(call, at, outcome)
  local note = 'This repeats a call that was made ' .. ago(at) .. ', so it was not run again. '
    .. 'That call answered:\n\n'
  return copy_of(call, outcome, outcome.result and note or '')
end

function Answers.confirmed()
  return {
    status = 'succeeded',
    content = 'This was already done: an earlier call with the same arguments is confirmed to '
      .. 'have taken effect. It was not run again.',
  }
end

function Answers.result_before_fork(call, outcome)
  return copy_of(call, outcome, 'This repeats a call that was made in the run that this one was forked from, so it '
    .. 'was not run again.' .. IF_IT_READS .. ' That call answered:\n\n')
end

function Answers.same_doubt(call, entry, content)
  local outcome = entry.outcome
  local why = NOT_RUN .. 'It repeats the call ' .. entry.source .. ', whose outcome is unknown. It can run once an '
    .. 'operator has checked, and has run ' .. resolve(call) .. '.'
  return {
    status = outcome.status,
    content = why .. (content and ' That call ended with: ' .. content or ' Do not try it again.'),
    error = { type = outcome.error.type, message = why },
    in_doubt = true,
  }
end

-- It shows nothing of the earlier call, which may have been another person's.
function Answers.doubt_elsewhere(call, entry)
  return already_done('The same call was made ' .. ago(entry.at) .. ', and it may or may not have taken effect. '
    .. 'Do not try it again: say that a person must check it. An operator who finds that it did not happen runs '
    .. resolve(call) .. '.')
end

-- `until_user` is false where only an operator can let the call run.
function Answers.may_have_happened(call, entry, run, until_user)
  local remedy = 'It can run once an operator who knows that it did not has run ' .. resolve(call) .. '.'
  if until_user then
    remedy = 'Tell the user so. It can run ' .. (run.said and 'once the user has written again' or 'after 5 minutes')
      .. ', or once an operator has run ' .. resolve(call) .. '.' .. IF_IT_READS
  end
  return already_done('The same call was made ' .. ago(entry.at) .. '. It failed after it had started, so it may have '
    .. 'taken effect. ' .. remedy)
end

function Answers.done_unseen(call, at)
  return already_done('This was already done ' .. ago(at) .. ', and its result is not available here.'
    .. to_run_anyway(call))
end

function Answers.done_differently(call, at, arguments, content)
  local asked, answered = quote(arguments), quote(content)
  return already_done('This was already done ' .. ago(at) .. ' with other arguments'
    .. (asked and ': ' .. asked or '') .. '. It is done only once, so the new arguments had no effect.'
    .. to_run_anyway(call) .. (answered and ' The earlier call answered: ' .. answered or ''))
end

function Answers.under_way(first)
  local remedy = first.cancelling and 'It is being cancelled, but may yet take effect. Ask again once it has ended.'
    or 'Do not make it again. To start anew, cancel that call first.'
  return already_done('The same call is still under way as ' .. first.id .. '. ' .. remedy)
end

function Answers.under_way_before_fork(call, id)
  return already_done('The same call had started as ' .. id .. ' when this run was forked, so it may have taken '
    .. 'effect.' .. to_run_anyway(call))
end

function Answers.superseded(call)
  return already_done('The same call was asked for again after the one that this retries.' .. to_run_anyway(call))
end

function Answers.history_unavailable()
  local text = NOT_RUN .. 'It may repeat an earlier call of this conversation, which cannot be checked while the '
    .. 'database or the store is down. Ask again in a later message. A request that names its conversation is not '
    .. 'held up.'
  return { status = 'failed', content = text, error = { type = 'history_unavailable', message = text } }
end

return Answers
