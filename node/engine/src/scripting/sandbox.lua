-- Builds the world that scripts see: what they may use, made read-only, and nothing else.
local natives, version, version_number, seed = ...

local collectgarbage, error, getmetatable, next, pairs, pcall, rawget, rawset, select, setmetatable, tostring, type =
  collectgarbage, error, getmetatable, next, pairs, pcall, rawget, rawset, select, setmetatable, tostring, type

-- Native functions return their faults, and these raise them.

local function check(succeeded, ...)
  if succeeded then return ... end
  error((...), 2)
end

local function native(name)
  local run = natives[name]
  return function(...) return check(run(...)) end
end

local function library(name, members, functions)
  for member in functions:gmatch('%S+') do members[member] = native(name .. '.' .. member) end
  return members
end

-- A read-only table is an empty stand-in, and `contents` knows what it stands for.

local READ_ONLY = 'Attempt to modify a readonly table'
local contents = setmetatable({}, { __mode = 'k' })

local function refuse_change() error(READ_ONLY, 2) end

local function stand_in(content, metatable)
  local proxy = setmetatable({}, { __index = content, __newindex = refuse_change, __metatable = metatable })
  contents[proxy] = content
  return proxy
end

local NO_METAMETHODS = stand_in({}, false)
local function read_only(content) return stand_in(content, NO_METAMETHODS) end

-- For functions that change a table without asking its metatable.
local function guarded(change)
  return function(target, ...)
    if contents[target] then error(READ_ONLY, 0) end
    return change(target, ...)
  end
end

local function strict(content)
  return setmetatable(content, { __index = function(_, name)
    if type(name) ~= 'string' and type(name) ~= 'number' then
      error('Second argument to luaProtectedTableError must be a string or number', 2)
    end
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
  end })
end

-- The base library.

local globals = {
  _VERSION = _VERSION, assert = assert, error = error, gcinfo = gcinfo, getmetatable = getmetatable, ipairs = ipairs,
  rawequal = rawequal, select = select, tonumber = tonumber, type = type, unpack = unpack,
  rawset = guarded(rawset), setmetatable = guarded(setmetatable), loadstring = native('loadstring'),
}

function globals.rawget(target, key)
  return rawget(contents[target] or target, key)
end

function globals.next(target, key)
  return next(contents[target] or target, key)
end

function globals.pairs(target)
  if contents[target] then return globals.next, target, nil end
  return pairs(target)
end

-- As its own `__tostring`, the bare function would call itself for ever with no instruction to be stopped at.
function globals.tostring(...)
  return tostring(...)
end

local function error_as_text(succeeded, ...)
  local text = not succeeded and type((...)) == 'table' and (...).err
  if text then return false, text end
  return succeeded, ...
end

function globals.pcall(...)
  return error_as_text(pcall(...))
end

local function handled(handler, succeeded, ...)
  if succeeded then return true, ... end
  return false, (select(2, pcall(handler, (...))))
end

-- The handler runs once the stack is unwound, where it can be stopped like any other code.
function globals.xpcall(body, handler)
  return handled(handler, pcall(body))
end

function globals.load(read, name)
  local pieces = {}
  for piece in read do
    if piece == '' then break end
    pieces[#pieces + 1] = piece
  end
  return globals.loadstring(table.concat(pieces), name or '=(load)')
end

-- One script must not stop or tune the collector for all the others.
function globals.collectgarbage(option, size)
  if option == 'stop' or option == 'restart' or option == 'setpause' or option == 'setstepmul' then return 0 end
  return collectgarbage(option, size)
end

-- The standard libraries, as Lua 5.1 has them. Depth is checked between instructions, so whatever can call itself
-- through C is wrapped to pass through Lua on each round.

local function through_lua(start)
  return function(body)
    if type(body) ~= 'function' then return start(body) end
    return start(function(...) return body(...) end)
  end
end

coroutine.create, coroutine.wrap = through_lua(coroutine.create), through_lua(coroutine.wrap)
table.remove, table.sort = guarded(table.remove), guarded(table.sort)
coroutine.isyieldable, table.move = nil, nil

local insert = table.insert
function table.insert(target, ...)
  if contents[target] then error(READ_ONLY, 0) end
  -- It would shift every place up from there, in one step that nothing can interrupt.
  local position = select('#', ...) == 2 and tonumber((...))
  if position and not (position > -2^16 and position < 2^31) then
    error("bad argument #2 to 'insert' (position out of bounds)", 2)
  end
  return insert(target, ...)
end

math.mod, string.gfind = math.fmod, string.gmatch
math.randomseed(seed)

local tohex = bit.tohex
function bit.tohex(number, digits) return tohex(number, math.max(-8, math.min(digits or 8, 8))) end

globals.bit, globals.coroutine, globals.math = read_only(bit), read_only(coroutine), read_only(math)
globals.string, globals.table = read_only(string), read_only(table)
globals.os = read_only(library('os', {}, 'clock'))
getmetatable('').__metatable = read_only({ __index = globals.string })

-- The codecs.

local function complain(name, position, problem)
  error(("bad argument #%d to '%s' (%s)"):format(position, name, problem), 4)
end

local function integer_in(least, most)
  return function(value, name, position)
    local number = tonumber(value)
    if number and number >= least and number <= most then return math.floor(number) end
    complain(name, position, ('expected integer between %d and %d'):format(least, most))
  end
end

local function one_of(choices)
  return function(value, name, position)
    if type(value) == 'boolean' then return value end
    if choices[value] == nil then complain(name, position, "invalid option '" .. tostring(value) .. "'") end
    return choices[value]
  end
end

local switch, count, depth = one_of { on = true, off = false }, integer_in(0, 2^31 - 1), integer_in(1, 2^31 - 1)

local function new_cjson()
  local cjson = { _NAME = 'cjson', _VERSION = '2.1.0', new = new_cjson, null = check(natives['cjson.null']()) }

  -- Declares the function that sets and returns these values.
  local function setting(name, values, parsers)
    cjson[name] = function(...)
      if select('#', ...) > #parsers then
        error(("bad argument #%d to '%s' (found too many arguments)"):format(#parsers + 1, name), 2)
      end
      for position, parse in ipairs(parsers) do
        local value = select(position, ...)
        if value ~= nil then values[position] = parse(value, name, position) end
      end
      return unpack(values)
    end
    return values
  end

  local sparse = setting('encode_sparse_array', { false, 2, 10 }, { switch, count, count })
  local encode_depth = setting('encode_max_depth', { 1000 }, { depth })
  local precision = setting('encode_number_precision', { 14 }, { integer_in(1, 14) })
  local switch_or_null = one_of { on = true, off = false, null = 'null' }
  local encode_invalid = setting('encode_invalid_numbers', { false }, { switch_or_null })
  local decode_depth = setting('decode_max_depth', { 1000 }, { depth })
  local decode_invalid = setting('decode_invalid_numbers', { true }, { switch })
  setting('encode_keep_buffer', { true }, { switch })

  local encode, decode = natives['cjson.encode'], natives['cjson.decode']
  function cjson.encode(...)
    if select('#', ...) ~= 1 then error("bad argument #1 to 'encode' (expected 1 argument)", 2) end
    return check(encode(..., encode_depth[1], precision[1], encode_invalid[1], sparse[1], sparse[2], sparse[3]))
  end
  function cjson.decode(...)
    if select('#', ...) ~= 1 then error("bad argument #1 to 'decode' (expected 1 argument)", 2) end
    return check(decode(..., decode_depth[1], decode_invalid[1]))
  end
  return cjson
end

globals.cjson = read_only(new_cjson())
globals.cmsgpack = read_only(library('cmsgpack', {}, 'pack unpack unpack_one unpack_limit'))
globals.struct = read_only(library('struct', {}, 'pack unpack size'))

-- The server, as a running script sees it and as a library does while it loads.

local function server(functions)
  local members = { REDIS_VERSION = version, REDIS_VERSION_NUM = version_number }
  members.LOG_DEBUG, members.LOG_VERBOSE, members.LOG_NOTICE, members.LOG_WARNING = 0, 1, 2, 3
  return library('redis', members, functions)
end

local redis = server('log setresp set_repl sha1hex error_reply status_reply acl_check_cmd')
local call = natives['redis.call']
redis.REPL_NONE, redis.REPL_AOF, redis.REPL_SLAVE, redis.REPL_REPLICA, redis.REPL_ALL = 0, 1, 2, 2, 3

function redis.call(...)
  local succeeded, reply = call(...)
  if succeeded then return reply end
  error(reply, 2)
end

function redis.pcall(...)
  local succeeded, reply = call(...)
  if succeeded or type(reply) == 'table' then return reply end
  error(reply, 2)
end

function redis.replicate_commands() return true end
function redis.breakpoint() return false end
function redis.debug() end

globals.redis = read_only(redis)
globals.server = globals.redis

-- Valkey's name for it, which its complaints then use too.
local function as_server(succeeded, fault)
  if type(fault) == 'table' then fault.err = fault.err:gsub('redis%.', 'server.') end
  return succeeded, fault
end

local loading = { redis = read_only(strict(server('log register_function'))) }
loading.server = read_only(strict(server('log')))
contents[loading.server].register_function = function(...)
  return check(as_server(natives['redis.register_function'](...)))
end

local environment_metatable = { __index = strict(globals), __newindex = refuse_change, __metatable = NO_METAMETHODS }
local environment = setmetatable({}, environment_metatable)
contents[environment], globals._G = globals, environment
strict(loading)

local function set_loading(is_loading)
  contents[environment] = is_loading and loading or globals
  environment_metatable.__index = contents[environment]
end

return { environment = environment, globals = globals, set_loading = set_loading }
