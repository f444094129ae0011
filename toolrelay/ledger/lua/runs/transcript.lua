-- A run's transcript is one hash, which transcript.py turns into messages:
--
--   plan                      what the run was asked to do
--   turn:N, native:N          the model's Nth message, in the neutral form and as it was sent
--   note:N                    a word to the model, after that turn's results or its answer
--   request:N                 how turn N was asked for, where that differs from the turn before
--   cut:N                     what that request left out, where that differs from the turn before
--   content:KEY, error:KEY    what a call answered, and a mark if that is an error
--   files:KEY                 the files in its result
--   whole:KEY                 if its content was cut: the id of the call, or of the one that it repeats
--   text:KEY                  that text before the cut, unless it is the call's result
--   notice:KEY                what the model is told instead, for a background call
--   detached:KEY              the same, for a detached call
--   own:KEY                   the answer of one of toolrelay's own tools
--   shows:KEY                 if that reads a result with images again: the key of that result
--   own_tools                 the first turn that is offered those
--   in:K                      the Kth item of the inbox: see inbox.lua
--   took:N                    how many items came before turn N, where that differs from the turn before

local Db = require('db')
local Keys = require('keys')
local Records = require('records')
local Replies = require('replies')

local Transcript = {}

local MAX_WHOLE_BYTES = 128 * 1024
local MAX_PAGE_FIELDS = 1000
local CALL_FIELDS = { 'content:', 'error:', 'files:', 'notice:' }

function Transcript.write(run, field, value)
  Db.postpone('HSET', Keys.transcript .. run.id, field, value)
  run.transcript_bytes = run.transcript_bytes and run.transcript_bytes + #field + #value
end

-- From the next turn on, the model is offered toolrelay's own tools.
function Transcript.offer_own_tools(run)
  if not run.own_tools then
    run.own_tools = true
    Transcript.write(run, 'own_tools', tostring(run.iterations + 1))
  end
end

-- All the fields and their values, or false if they should be read in pages.
function Transcript.whole(run)
  return (run.transcript_bytes or math.huge) <= MAX_WHOLE_BYTES and Db.call('HGETALL', Keys.transcript .. run.id)
end

-- The fields of the last turn and their values, if these are all that was written since the
-- transcript had `bytes_before`. Otherwise false.
function Transcript.last_turn(run, bytes_before)
  local missing, number = (run.transcript_bytes or math.huge) - bytes_before, tostring(run.iterations)
  if missing > MAX_WHOLE_BYTES then
    return false
  end
  local names = { 'turn:' .. number, 'native:' .. number, 'note:' .. number, 'request:' .. number }
  for key in Records.call_keys(run, number) do
    for _, kind in ipairs(CALL_FIELDS) do
      names[#names + 1] = kind .. key
    end
  end
  local values = #names <= MAX_PAGE_FIELDS and Db.call('HMGET', Keys.transcript .. run.id, unpack(names)) or {}
  local flat = {}
  for i, value in ipairs(values) do
    if value then
      flat[#flat + 1], flat[#flat + 2], missing = names[i], value, missing - #names[i] - #value
    end
  end
  return missing == 0 and flat[1] and flat or false
end

-- Some fields and their values, and the cursor to go on from, or false after the last page.
function Transcript.page(run, cursor)
  local flat, bytes = {}, 0
  repeat
    local scanned = Db.call('HSCAN', Keys.transcript .. run.id, cursor, 'COUNT', 1)
    cursor = scanned[1]
    for _, text in ipairs(scanned[2]) do
      flat[#flat + 1], bytes = text, bytes + #text
    end
  until cursor == '0' or bytes > Replies.PAGE_BYTES or #flat > 2 * MAX_PAGE_FIELDS
  return { flat, cursor ~= '0' and cursor }
end

return Transcript
