-- The JSON of names and numbers that many scripts of a batch repeat. Lua is slow to format a number.

local Batch = require('batch')

local Text = {}

local SMALL = 1000

local small = {} -- Counts, ids of events and short times come again in every batch.

function Text.json(value)
  local text = small[value] or Batch.texts[value]
  if not text then
    text = cjson.encode(value)
    local kind = type(value)
    if kind == 'number' and value >= 0 and value < SMALL and value % 1 == 0 then
      small[value] = text
    elseif kind ~= 'table' then
      Batch.texts[value] = text
    end
  end
  return text
end

return Text
