-- Runs a script once for each of its arguments, as connection.py sends them. The calls of a turn
-- travel together, so their run is read and written once for all of them.

local Batch = require('batch')
local Changes = require('changes')
local Format = require('format')
local Placement = require('placement')
local Repair = require('repair')
local Replies = require('replies')

local Runner = {}

local function failure(message)
  return { err = message }
end

-- An argument is one JSON object. Users' JSON stays text inside it, because cjson would round
-- large integers and turn [] into {}.
local function run_once(script, encoded)
  local args = cjson.decode(encoded)
  Batch.begin_script(args)
  -- An error must not keep the changes of the others from being written.
  local ok, reply = pcall(script, args)
  if not ok then
    local why = tostring(type(reply) == 'table' and reply.err or reply)
    pcall(Repair.after_error, type(args.id) == 'string' and args.id or nil, why)
    return failure('ERR ' .. why)
  elseif args.max_reply and Replies.size(reply) > args.max_reply then
    return failure('TOOLARGE for this connection') -- scripts.py asks again on the one for bulk.
  end
  return reply or false
end

-- `kind` is the script's folder: commands, queries, startup or migrations.
local function batched(kind, script)
  return function(_, arguments)
    bind_globals()
    Batch.begin(kind == 'commands' or kind == 'migrations')
    local objection = Format.objection(kind)
    if objection then
      return failure(objection)
    end
    local replies = {}
    for i, encoded in ipairs(arguments) do
      replies[i] = run_once(script, encoded)
    end
    if Batch.writes then
      Placement.end_batch()
    end
    Changes.flush()
    return replies
  end
end

function Runner.register(name, flags, kind, script)
  redis.register_function({ function_name = name, flags = flags, callback = batched(kind, script) })
end

return Runner
