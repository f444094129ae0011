-- One bounded step through an index, newest first, from the position `args.cursor` back to the
-- position `args.since`.

local Db = require('db')
local Index = require('index')
local Replies = require('replies')

local Scan = {}

local MAX_SCANNED = 500

function Scan.status_facet(status, success)
  if status == 'queued' or status == 'running' then
    return 'open'
  end
  return status ~= success and 'status:' .. status or 'all'
end

local function narrowest(key, facets)
  local best, fewest = 'all', math.huge
  for _, facet in pairs(facets) do
    local count = Index.count(key, facet)
    if count < fewest then
      best, fewest = facet, count
    end
  end
  return best
end

-- `facets` each hold everything that is wanted. `row_of(id)` gives a row, or nothing to skip one.
-- Gives up to `args.limit` rows, and the cursor to go on from. That is a position without its id,
-- which may be another tenant's.
function Scan.page(args, key, facets, row_of)
  local facet = narrowest(key, facets)
  local newest = args.cursor and '(' .. facet .. '|' .. args.cursor or '(' .. facet .. '}'
  local oldest = '[' .. facet .. '|' .. (args.since or '')
  local members = Db.call('ZRANGE', key, newest, oldest, 'BYLEX', 'REV', 'LIMIT', 0, MAX_SCANNED + 1)

  local rows, bytes = {}, 0
  for i, member in ipairs(members) do
    local cursor, id = Index.parse(member)
    local row = id and row_of(id)
    if row then
      table.insert(rows, row)
      bytes = bytes + Replies.size(row)
    end
    if members[i + 1] and (#rows == args.limit or i == MAX_SCANNED or bytes > Replies.PAGE_BYTES) then
      return { rows, cursor }
    end
  end
  return { rows, false }
end

return Scan
