-- Give a run the name by which its client may later withdraw it.
-- In:  name, id, ttl
-- Out: { withdrawn }, true where the withdrawal came first

local Changes = require('changes')
local Db = require('db')
local Keys = require('keys')
local Records = require('records')

return function(args)
  local key = Keys.request_name .. args.name
  if Db.call('GET', key) == '' then
    return cjson.encode({ withdrawn = true })
  end
  Db.call('SET', key, args.id, 'PX', args.ttl)
  local run = Records.load_run(args.id)
  if run then -- So that the name leaves Redis with it.
    Changes.of(run).fields.request_name = args.name
  end
  return cjson.encode({ withdrawn = false })
end
