-- In:  kind ('offers' or 'definitions'), digests
-- Out: the text of each, or nothing where it is gone. A large reply ends early.

local Db = require('db')
local Keys = require('keys')
local Replies = require('replies')

return function(args)
  local texts, bytes = {}, 0
  for i, digest in ipairs(args.digests) do
    texts[i] = Db.call('HGET', Keys[args.kind], digest)
    bytes = bytes + #(texts[i] or '')
    if bytes > Replies.PAGE_BYTES then
      break
    end
  end
  return texts
end
