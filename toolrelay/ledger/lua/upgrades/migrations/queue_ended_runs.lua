-- Before format 7, an ended run stayed out of the outbox if there was no database, or if it still
-- waited for something. Have every run looked at.
-- In:  after (a member of the index of runs), except at first
-- Out: a list that holds the member to go on after, unless these were the last

local Batch = require('batch')
local Db = require('db')
local Deadlines = require('deadlines')
local Index = require('index')
local Keys = require('keys')

local BATCH = 1000

return function(args)
  Deadlines.clear('backfill', 'all|') -- This is how earlier formats began the same work.
  local members = Db.call('ZRANGE', Keys.run_index, '(' .. (args.after or 'all|'), '(all}', 'BYLEX', 'LIMIT', 0, BATCH)
  for _, member in ipairs(members) do
    Db.call('ZADD', Keys.outbox, 'NX', Batch.now, (select(2, Index.parse(member))) or '')
  end
  return { members[BATCH] or false }
end
