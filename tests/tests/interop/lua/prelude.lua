local function spell(value)
  if type(value) == 'string' then return '"' .. value .. '"' end
  if type(value) == 'function' or type(value) == 'thread' then return type(value) end
  if type(value) ~= 'table' then return tostring(value) end
  local fields = {}
  for key, member in next, value do fields[#fields + 1] = spell(key) .. '=' .. spell(member) end
  return '{' .. table.concat(fields, ' ') .. '}'
end
local function show(...)
  local words = {}
  for position = 1, select('#', ...) do words[position] = spell((select(position, ...))) end
  return table.concat(words, ', ')
end
local function try(...) return show(pcall(...)) end
