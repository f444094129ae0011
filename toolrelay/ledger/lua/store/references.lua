-- References to values in the store, and the folders that an outcome uses. store/values.py and
-- store/names.py give the forms.

local References = {}

local MARK = '\0toolrelay:'

function References.is_marked(text)
  return string.sub(text, 1, #MARK) == MARK
end

-- A text that is read as `note` and then `content`, which may be in the store.
function References.with_note(note, content)
  if not References.is_marked(content) then
    return note .. content
  end
  local rest = string.sub(content, #MARK + 1)
  return References.is_marked(rest) and note .. rest or content .. '\n' .. note
end

local function folder_of_value(text)
  if text and References.is_marked(text) then
    return string.match(text, '^%d+ ([^/]+/[^/]+)/', #MARK + 1)
  end
end

local function folder_of_file(id)
  local owner = string.sub(id, 6, 6) == 'u' and '/upload_' or '/run_'
  return string.sub(id, 7, 22) .. owner .. string.sub(id, 23, 42)
end

-- Nothing if there are none.
function References.folders_of(outcome)
  local folders, seen = {}, {}
  local function add(folder)
    if folder and not seen[folder] then
      folders[#folders + 1], seen[folder] = folder, true
    end
  end
  add(folder_of_value(outcome.content))
  add(folder_of_value(outcome.result))
  for _, file in ipairs(outcome.files or {}) do
    add(folder_of_file(file.id))
  end
  return folders[1] and folders or nil
end

return References
