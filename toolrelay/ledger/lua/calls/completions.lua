-- A deferred call: its function starts a job elsewhere, and the job reports the outcome.
-- `call.completion` has:
--
--   secret, digest   the random part of its token, until the call ends; and a digest of that part
--   wait             how long the job may take
--   max_chars        where the text for the model is cut
--   note             any text that goes before it
--   heard            a digest of each completion that it has had
--   refused          a digest of each reason for which one was refused

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Folders = require('folders')
local Keys = require('keys')
local Records = require('records')
local Settle = require('settle')
local Waiting = require('waiting')

local Completions = {}

function Completions.wait(call)
  local deadline = Batch.now + call.completion.wait
  Waiting.park(call, 'completion', deadline)
  Changes.emit_call(call, 'call.deferred', { seconds = call.completion.wait / 1000 })
end

function Completions.settle(call, outcome)
  local attempt = Records.last_attempt(call)
  attempt.harmless = nil -- The job has reported, so it was started.
  Settle.call(call, outcome, attempt)
end

-- For a completion that comes while the function still runs. It takes effect when the attempt ends.
function Completions.keep_early(call, outcome)
  local run_id, key = Records.split_id(call.id)
  Db.call('HSET', Keys.run .. run_id, 'early:' .. key, cjson.encode(outcome))
  Folders.use(Records.run_of(call), outcome.folders or {})
end

function Completions.take_early(call)
  local early = call.completion and Records.get_field(call, 'early')
  if early then
    local run_id, key = Records.split_id(call.id)
    Db.call('HDEL', Keys.run .. run_id, 'early:' .. key)
    return Db.decode(early)
  end
end

return Completions
