-- Each call that fails goes to the database through the journal, and is put in its error group there.
-- So does one that a retry has saved, or a broken worker's error would be in no group.

local Batch = require('batch')
local Journal = require('journal')
local Records = require('records')

local Failures = {}

local MAX_MESSAGE_BYTES = 1000
local FRAMES = 5

local function start_of(message)
  if #message <= MAX_MESSAGE_BYTES then
    return message
  end
  -- The cut may fall inside a character.
  return (string.gsub(string.sub(message, 1, MAX_MESSAGE_BYTES), '[\192-\255][\128-\191]*$', ''))
end

-- A digest of where an exception was raised: the innermost functions, and the text of the last line.
-- Paths and line numbers are left out, since they differ between builds.
local function site_of(traceback)
  local names, last = {}, 1
  for name, after in string.gmatch(traceback, '\n[ |]*File "[^\n]*", line %d+, in ([^\n]*)()') do
    names[#names + 1], last = name, after
  end
  local line = string.match(traceback, '^\n    ([^\n]*)', last) or ''
  return redis.sha1hex(table.concat(names, ' ', math.max(#names - FRAMES + 1, 1)) .. ' ' .. line)
end

local function describe(call, outcome)
  local attempt = call.attempts and Records.last_attempt(call)
  return {
    build = attempt and attempt.build,
    type = outcome.error and outcome.error.type or outcome.status,
    message = start_of(outcome.error and outcome.error.message or ''),
    site = outcome.status == 'failed' and outcome.traceback and site_of(outcome.traceback) or nil,
  }
end

-- The call will be tried again. A `Retry`, a refusal or a lost worker is no error of the tool's code.
function Failures.note_retry(call, outcome, attempt)
  if outcome.status == 'failed' and not (attempt.harmless or attempt.drained or attempt.among_others) then
    call.retried_after = describe(call, outcome)
  end
end

-- The call has ended. A repeat only has a copy of another call's error. A name with a dot is toolrelay's own probe.
function Failures.note(call, run, outcome)
  local failure = Records.FAILURES[outcome.status] and describe(call, outcome) or call.retried_after
  call.retried_after = nil
  if not failure or call.duplicate_of or not call.version or string.find(call.tool, '.', 1, true) then
    return
  end
  Journal.append('failure', {
    at = Batch.now,
    retention = run.retention,
    call_id = call.id,
    tenant = run.tenant,
    customer = run.customer,
    tool = call.tool,
    build = failure.build,
    type = failure.type,
    message = failure.message,
    site = failure.site,
  })
end

return Failures
