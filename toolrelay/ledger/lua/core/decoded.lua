-- The tables of the runs and calls that were last written, each under the text that it became.
-- A call's next step usually comes within moments, and then need not decode and check it again.
--
-- This is the one thing that outlives a batch. Redis is still read every time, and a table is used
-- only for the very text that it was written as, so nothing here can be stale. It is given out once,
-- since whoever has it may change it.

local Decoded = {}

local MAX_BYTES = 512 * 1024 -- of text, in each of the two generations

local newer, older, bytes = {}, {}, 0

function Decoded.keep(text, record)
  if bytes > MAX_BYTES then
    newer, older, bytes = {}, newer, 0
  end
  newer[text], bytes = record, bytes + #text
end

function Decoded.take(text)
  local record = newer[text]
  if record then
    newer[text], bytes = nil, bytes - #text
  elseif older[text] then
    record, older[text] = older[text], nil
  end
  return record
end

return Decoded
