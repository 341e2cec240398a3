-- Builds the world that scripts see: what they may use, made read-only, and nothing else.
local natives, bind, version, version_number = ...

local function library(name, members, functions, state)
  for member in functions:gmatch('%S+') do members[member] = bind(natives[name .. '.' .. member], state) end
  return members
end

local sandbox = library('sandbox', {}, 'freeze refuse_global place_of_error')

-- They reach files, or the environments and finalizers of other scripts.
dofile, loadfile, print, getfenv, setfenv, newproxy = nil

os = library('os', {}, 'clock')
bit = library('bit', {}, 'tobit bnot band bor bxor lshift rshift arshift rol ror bswap tohex')
struct = library('struct', {}, 'pack unpack size')
cmsgpack = library('cmsgpack', { _NAME = 'cmsgpack', _VERSION = 'lua-cmsgpack 0.4.0' },
  'pack unpack unpack_one unpack_limit')

local null = bind(natives['cjson.null'])()

-- The functions of one instance share a table of its settings.
local function new_cjson()
  return library('cjson', { _NAME = 'cjson', _VERSION = '2.1.0', new = new_cjson, null = null }, [[
    encode decode encode_sparse_array encode_max_depth decode_max_depth encode_number_precision encode_keep_buffer
    encode_invalid_numbers decode_invalid_numbers decode_array_with_array_mt]], {})
end
cjson = new_cjson()

-- The server, as a running script sees it and as a library does while it loads.

local function new_server(name, functions)
  local members = library('redis', { REDIS_VERSION = version, REDIS_VERSION_NUM = version_number }, 'log')
  members.LOG_DEBUG, members.LOG_VERBOSE, members.LOG_NOTICE, members.LOG_WARNING = 0, 1, 2, 3
  return library(name, members, functions)
end

redis = new_server('redis', 'call pcall setresp set_repl sha1hex error_reply status_reply acl_check_cmd')
redis.REPL_NONE, redis.REPL_AOF, redis.REPL_SLAVE, redis.REPL_REPLICA, redis.REPL_ALL = 0, 1, 2, 2, 3
function redis.replicate_commands() return true end
function redis.breakpoint() return false end
function redis.debug() end
-- Valkey's name for it.
server = redis

local function strict(members)
  return setmetatable(members, { __index = sandbox.refuse_global })
end

local loading_globals = strict {
  redis = strict(new_server('redis', 'register_function')),
  server = strict(new_server('server', 'register_function')),
}

-- Libraries look for globals in this empty table, and so in whatever the engine has made its `__index`.
local library_lookup = { __index = _G }
local library_environment = setmetatable({}, library_lookup)

-- Makes a plain table of what a script has raised. As in Redis, the place is assigned to the script's own table and
-- then read back, so its metamethods have their say. They run here, where the script can still be stopped.
local function handle_error(raised)
  if type(raised) ~= 'table' then raised = { err = 'ERR ' .. tostring(raised) } end
  local source, line = sandbox.place_of_error()
  if source then
    raised.source = source
    raised.line = line
  end
  return { err = raised.err, source = raised.source, line = raised.line }
end

local is_frozen = {}

local function freeze_all(value)
  if type(value) ~= 'table' or is_frozen[value] then return end
  is_frozen[value] = true
  sandbox.freeze(value)
  freeze_all(getmetatable(value))
  for _, member in pairs(value) do freeze_all(member) end
end

local exports = {
  handle_error = handle_error,
  globals = strict(_G),
  loading_globals = loading_globals,
  library_lookup = library_lookup,
  library_environment = library_environment,
}
freeze_all(exports)
freeze_all(getmetatable(''))
return exports
