-- How many runs and calls are under way, and whose new runs are refused when that is too many.

local Changes = require('changes')
local Db = require('db')
local Index = require('index')
local Keys = require('keys')
local Records = require('records')

local Backlog = {}

local LARGE_SHARE = 0.1
local MOST_LARGE = 100 -- Twenty of them fill twice the limit, so reading more would change nothing.

local function owner_of(run)
  return run.tenant .. '|' .. Records.customer_key(run)
end

-- A run or one of its calls has begun (1) or ended (-1).
function Backlog.count(run, change)
  Changes.tally(Keys.backlog, run.tenant, change)
  Changes.tally(Keys.customer_backlog, owner_of(run), change, 'sorted')
end

-- What large customers hold beyond `large`: in all, and within this tenant. Another tenant's work
-- that names no customer is that tenant's own, and counts in full.
local function excess(tenant, large)
  local all, own = 0, 0
  local found = Db.call('ZRANGE', Keys.customer_backlog, '+inf', large, 'BYSCORE', 'REV', 'LIMIT', 0, MOST_LARGE,
    'WITHSCORES')
  for i = 1, #found, 2 do
    local theirs, customer = string.match(found[i], '^(.*)|(.*)$')
    local beyond = (theirs == tenant or customer ~= '-') and found[i + 1] - large or 0
    all, own = all + beyond, own + (theirs == tenant and beyond or 0)
  end
  return all, own
end

-- At the limit, only a tenant with an equal share or more is refused. At twice the limit, all are.
-- A customer with under a tenth of the limit is judged as if no customer had more than a tenth.
function Backlog.refuses(run, limit)
  local total = Index.count(Keys.run_index, 'open') + Index.count(Keys.call_index, 'open')
  if total == 0 then
    Db.call('DEL', Keys.backlog, Keys.customer_backlog) -- Lost records leave them too high.
  end
  if total < limit then
    return false
  end
  Changes.flush()
  local counts, own, tenants = Db.call('HGETALL', Keys.backlog), total, 1
  for i = 1, #counts, 2 do
    if counts[i] ~= run.tenant then
      own, tenants = own - (tonumber(counts[i + 1]) or 0), tenants + 1
    end
  end
  local large = math.ceil(limit * LARGE_SHARE)
  if (tonumber(Db.call('ZSCORE', Keys.customer_backlog, owner_of(run))) or 0) < large then
    local all_beyond, own_beyond = excess(run.tenant, large)
    total, own = total - all_beyond, own - own_beyond
  end
  return total >= 2 * limit or total >= limit and own >= limit / tenants
end

return Backlog
