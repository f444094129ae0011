-- Answering a repeat from the call that it repeats, since a dedupe entry only names that call.

local Answers = require('repeat_answers')
local ArchiveRequests = require('archive_requests')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')
local References = require('references')

local FirstCall = {}

local function is_erased(call_id)
  return Db.call('EXISTS', Keys.tombstone .. Records.split_id(call_id)) == 1
end

-- A repeat's content gets a note, so its result must be spelled out: see history/rows.py.
local function result_in(row)
  return row[3] == '=' and row[4] or row[3] == '"' and cjson.encode(row[4]) or row[3] or nil
end

local function outcome_in(row)
  local outcome = { status = 'succeeded', result = result_in(row), content = row[4], files = Db.decode(row[7]) }
  outcome.whole = (Db.decode(row[1]) or {}).has_whole and '' or nil
  outcome.folders = References.folders_of(outcome)
  return outcome
end

-- What the model was told of a call that is in Redis, as one in doubt is. Otherwise nothing.
function FirstCall.content(call_id)
  local run_id, key = Records.split_id(call_id)
  return not is_erased(call_id) and Db.call('HGET', Keys.transcript .. run_id, 'content:' .. key) or nil
end

-- The outcome for a repeat of a success. `row` is the first call's, or nothing if that has gone.
-- `differs` says that the two differ in an argument that is not part of the dedupe key.
function FirstCall.answer(call, entry, differs, row)
  call.duplicate_of = entry.source
  if entry.outcome.confirmed and not differs then
    call.idempotency_key = entry.idempotency_key
    return Answers.confirmed()
  elseif not (row and row[4]) or is_erased(entry.source) then
    return Answers.done_unseen(call, entry.at)
  elseif differs then
    return Answers.done_differently(call, entry.at, row[2], not entry.outcome.confirmed and row[4])
  end
  call.idempotency_key = entry.idempotency_key
  return Answers.same_result(call, entry.at, outcome_in(row))
end

-- The same, if Redis has what it takes. Otherwise nothing: the caller parks the call, and an
-- orchestrator ends it with answer_repeat.lua.
function FirstCall.answer_or_request(call, entry, differs)
  local row = Records.load_call(entry.source) and Replies.call_row(entry.source)
  if row or entry.outcome.confirmed and not differs or is_erased(entry.source) then
    return FirstCall.answer(call, entry, differs, row)
  end
  local details = { kind = 'repeat', call_id = entry.source, repeat_id = call.id, entry = entry, differs = differs }
  ArchiveRequests.add('repeat:' .. call.id, details)
end

return FirstCall
