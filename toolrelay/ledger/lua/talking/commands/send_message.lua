-- Give a user's message to a run that is under way. Its key makes a replay change nothing.
-- In:  id, tenant, messages (JSON), keys, request, key_life, memory_share, and any of secrets (JSON),
--      files with files_json and folders
-- Out: { id } of the run that has the message; or { refused } with ended, key_reused, inbox or memory

local Batch = require('batch')
local Changes = require('changes')
local Db = require('db')
local Detaching = require('detaching')
local Folders = require('folders')
local Inbox = require('inbox')
local Keys = require('keys')
local Memory = require('memory')
local Records = require('records')
local Replies = require('replies')

local MAX_UNREAD = 2000

local function give_files(run, args)
  local fields = Changes.of(run).fields
  local given = fields.files or Db.call('HGET', Keys.run .. run.id, 'files')
  fields.files = given and string.sub(given, 1, -2) .. ',' .. string.sub(args.files_json, 2) or args.files_json
  Folders.use(run, args.folders)
  Folders.give_files(run, args.files)
end

return function(args)
  local first, run = Records.first_under(args.keys), Records.find_run(args)
  if first[1] then
    return Replies.json(first[2] == args.request and { id = first[1] } or { refused = 'key_reused' })
  elseif not run or run.ended_at then
    return Replies.json({ refused = 'ended' })
  elseif Inbox.unread(run) >= MAX_UNREAD then
    return Replies.json({ refused = 'inbox' })
  elseif Memory.is_over(args.memory_share) then
    return Replies.json({ refused = 'memory' })
  end

  local key = Keys.idempotency .. args.keys[1]
  Db.call('HSET', key, 'run', run.id, 'request', args.request)
  Db.call('PEXPIRE', key, args.key_life)
  if args.secrets then
    run.secrets, Changes.of(run).fields.secrets = 'held', args.secrets
  end
  if args.files then
    give_files(run, args)
  end
  Inbox.add(run, args.messages)
  -- It counts as older than a failure that its user cannot have heard of: see repeats.lua.
  run.last_message, run.replied = { number = run.received, at = run.untold_since or Batch.now }, nil
  Changes.emit(run, 'run.message_received', {})
  Detaching.detach_open(run)
  Inbox.wake(run)
  return Replies.json({ id = run.id })
end
