-- The JSON of names and numbers that many scripts of a batch repeat. Lua is slow to format a number.

local Batch = require('batch')

local Text = {}

function Text.json(value)
  local text = Batch.texts[value]
  if not text then
    text = cjson.encode(value)
    Batch.texts[value] = text
  end
  return text
end

return Text
