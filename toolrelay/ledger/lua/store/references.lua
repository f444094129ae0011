-- Which folders of the store an outcome refers to. store/values.py and store/names.py give the forms.

local References = {}

References.MARK = '\0toolrelay:'

local function folder_of_value(text)
  if text and string.sub(text, 1, #References.MARK) == References.MARK then
    return string.match(text, '^%d+ ([^/]+/[^/]+)/', #References.MARK + 1)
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
