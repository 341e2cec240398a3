s = '{"a": [1, -2.5e3, "\\u00e9\\ud83d\\ude00\\n", null, true, 0x1f, NaN], "b": {}}'
s = '\147\1\203\64\9\33\251\84\68\45\24\130\161a\220\0\1\192\208\128\217\1b'
t = {1, 'a', {2.5, {}}, [7] = true, x = t, [0.5] = -2^63}
t = {map = {[t] = s, a = {set = t}}, {double = 0/0}, {big_number = s}, {verbatim_string = {format = s, string = s}}}
t = setmetatable({t, t}, {__mode = 'kv', __index = t, __tostring = tostring, __call = pcall})
t[#t + 1], t[s] = t, {err = s, ok = s}
t = cjson.decode(s)
s = cjson.encode(t)
cjson.encode_sparse_array(true, 2, 3) cjson.encode_invalid_numbers('null') cjson.encode_number_precision(3)
t = {cmsgpack.unpack(s)}
t = {cmsgpack.unpack_limit(s, 2, n)}
s = cmsgpack.pack(t, s, n)
s = struct.pack('>!4bi3Hc0sdxf', n, -2, 3, s, s, 1.5, 2)
t = {struct.unpack('<Bc0!i3sd', s, n)}
n = struct.size('!8bI16c9')
redis.setresp(3) t = redis.call('hgetall', 'h')
t = redis.pcall('hrandfield', 'h', -3, 'withvalues')
t = {redis.pcall(unpack(t)), redis.acl_check_cmd('get', s), redis.sha1hex(s), redis.error_reply(s), redis.log(0, s)}
t = {pcall(loadstring(s, s))}
s = s:rep(99) .. ('%5.2s %q %d'):format(s, s, n) .. tostring(t)
s = s:gsub('(.)%1?', function(c) return cjson.encode(c) end)
t = {coroutine.wrap(function(...) coroutine.yield(cjson.decode(...)) end)(s)}
table.sort(t, function(a, b) return cmsgpack.pack(a) < cmsgpack.pack(b) end) table.insert(t, n, s)
for i = 1, 300 do t = {t} end
local function f(...) return 1 + f(redis.sha1hex(s), ...) end pcall(f)
xpcall(function() while true do t = {t, s .. #t} end end, error)
collectgarbage() n = bit.tohex(n, -9)
error(t)
do return t end
for i = 1, 3 do local c = function() return i end if n > i then goto next end t = {c, t} ::next:: end
::back:: n = n + 1 if n < 9 then goto back end
t = {load(function() n = n + 1 collectgarbage() return s:sub(n, n) end, s)}
t = {unpack(t, -n, 2^31 - n)}
t = {(function(...) return arg end)(s:find(s:rep(n), n))}
cjson.decode_array_with_array_mt(true) n = bit.rol(bit.bxor(n, s), math.random(n))
