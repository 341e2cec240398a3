-- One script a line, each run with the key `k` and the arguments `a`, `b` and `c`.
-- `show(...)` spells values, with the fields of tables in the order of `next`. `try(f, ...)` shows what pcall returns.

-- Tables
return show(#{1, nil, 3}, #{1, nil, 3, nil}, #{nil, nil, 3}, #{n = 1}, #{1, 2, nil, 4, nil, nil, nil, 8})
local t = {} t[1], t[2], t[4] = 1, 2, 4 return show(#t, unpack(t))
local t = {1, 2, 3, 4, 5} t[3] = nil return show(#t, table.getn(t), table.maxn(t), t)
return show{pool = 'p', lease = 'l', holder = 'h', [1.5] = 1, [-1] = 2, [0] = 3, [true] = 4, [2^53] = 5}
local t = {} for i = 1, 70 do t[('long key '):rep(i) .. i] = i end return cjson.encode(t)
local t = {} for i = 28, 36 do t[('k'):rep(i - 1) .. 'a'], t['b' .. ('k'):rep(i - 1)] = i, i end return show(t)
local t = {} for i = 10, 1, -1 do t[i] = i end return show(t, #t)
local t = {[''] = 1, ['\0'] = 2, ['\255\254'] = 3, ['a\0b'] = 4} return show(t)
ARGV[2] = nil return show(#ARGV, ARGV, KEYS)
ARGV[5], ARGV[4], ARGV.x = 5, 4, 1 return show(#ARGV, ARGV)
ARGV[5], ARGV[7] = 5, 7 return show(#ARGV, ARGV)
local t = {3, 1, 2, 1, 3, 2, 9, 0} table.sort(t, function(a, b) return a > b end) return t
local t = {} for i = 1, 40 do t[i] = {i % 3, i} end table.sort(t, function(a, b) return a[1] < b[1] end) return t
return try(table.sort, {1, 2, 3, 4, 5}, function() return true end)
return try(table.sort, {1, 'a', 2})
local t = {1, 2} table.insert(t, 7, 'x') table.insert(t, 0, 'y') table.insert(t, -3, 'z') return show(t, #t)
return show(table.remove({}), table.remove({1, 2, 3}, 7), table.remove({1, 2, 3}, 1))
return table.concat({1, 2.5, 'a', 1e100}, ', ', 2)
return table.concat({1, {}, 3})
table.insert({}, 1, 2, 3)
table.setn({}, 1)
local seen = {} table.foreach({a = 1, b = 2, c = 3}, function(k) seen[#seen + 1] = k end) return seen
return next({}, 'absent')
local t = {} t[nil] = 1
local t = {} t[0/0] = 1
return show(unpack({1, 2, 3}, -1, 1))
return select('#', unpack({}, 1, 7990))
return select('#', unpack({}, 1, 8000))
return unpack({}, -2^31, 2^31 - 1)
return unpack({}, 0, 2^31 - 1)
return show(unpack({}, 2^31 - 2, 2^31 - 1))
return show(#setmetatable({1}, {__len = function() return 5 end}), select(-1, 1, 2))

-- Functions
local function f(...) return show(arg) end return f(1, nil, 3)
local function f(...) local a = ... return show(arg) end return f(1)
local function f(a, ...) return arg.n end return {f(), f(1, 2, 3)}
return arg
return show(...)
local function f() return 1 + f() end f()
local function f() ('a'):gsub('a', f) end f()
local function f(n) if n > 0 then return (('a'):gsub('a', function() return f(n - 1) end)) end return 'b' end return f(150)
local function f(n) return n == 0 and 0 or 1 + f(n - 1) end return f(15000)
return show(xpcall(function() error('x') end, function(e) return e .. '!' end))
return show(xpcall(function(...) return select('#', ...) end, error, 1, 2))
return show(xpcall(error, error))
return select('#', pcall(pcall, unpack, {}, 1, 100))
return show(xpcall(function() redis.call('nope') end, function(e) return e end))
return show(coroutine.resume(coroutine.create(function() pcall(coroutine.yield) return 1 end)))
local co = coroutine.wrap(function(a) while true do a = coroutine.yield(a * 2) end end) return {co(1), co(5)}
coroutine.wrap(function() error('inside') end)()
local co = coroutine.create(function() end) coroutine.resume(co) return show(coroutine.resume(co))
return coroutine.create(type)
coroutine.yield()
return show(coroutine.running())
return coroutine.wrap(function() return redis.call('echo', 'from a coroutine') end)()
return show(loadstring('return 1 +'))
return show(loadstring('x = = 1', 'name'))
loadstring('error("deep")')()
loadstring('\nlocal x = nil + 1', '=mine')()
local pieces, i = {'return ', '4', '2'}, 0 return load(function() i = i + 1 collectgarbage() return pieces[i] end)()
return show(pcall(load, function() return {} end))
return show(loadstring(string.dump(function() end)))
return loadstring('return _G')() == _G
return show(collectgarbage('collect'), collectgarbage('restart'), collectgarbage('setpause', 200))
collectgarbage('nope')

-- Numbers
return show(1e14, 1e15, 99999999999999, -99999999999999, 2^53, 2^63, 0.1, 1/3, 1e-5, 123456.789e10, 100)
local zero = 0 return show(-zero, 1/zero, -1/zero, zero/zero, -(zero/zero))
return show(5 % -3, -5 % 3, 5.5 % 2, 1 % 0, 2^0.5, (-8)^(1/3), math.fmod(-5, 3), 5 % math.huge)
return show(tonumber('0x1F'), tonumber(' 12 '), tonumber('1e2'), tonumber('007'), tonumber(''), tonumber('1 2'))
return show(tonumber('inf'), tonumber('nan'), tonumber('0b1'), tonumber('0x1p4'), tonumber('1\0x'), tonumber('-0'))
return show(tonumber('999999999999999'), tonumber('9007199254740993') == 2^53, tonumber('.5'), tonumber('5.'))
return show(tonumber('z', 36), tonumber('-1', 2), tonumber('8', 8), tonumber('ffffffffffffffffff', 16))
return show('10' + 5, '0x10' * 1, 10 .. 20, -'2')
return show(math.log(8, 2), math.floor(-0.5), math.ceil(-0.5), math.modf(-1.5), math.frexp(8), math.mod(7, 2))
return show(math.max(0/0, 1), math.min(1, 0/0), math.sqrt(-1), math.pi, math.ldexp(1, 1024))
return math.max()
return {1e308, -1e308, 2^63, -2^63, 2^62, 0/0, -0.9, 3.99}
return {math.random(1e6), math.random(1e6), show(math.random())}
math.randomseed(42) return show(math.random(), math.random(10), math.random(-5, 5), math.random(1e9))
math.randomseed(-7.9) return show(math.random(), math.random(0, 2^31 - 1), math.random(2^31 - 1))
math.randomseed(1700000000123) return show(math.random())
math.random(0)
math.random(2, 1)
math.random(1, 2, 3)
math.randomseed()
local r = {} for _, n in ipairs{1e15, 2^53, 2^62, 2^63, 1e17, 1e21, 1e22, 0.1, 1/3, 1e-7, -0.0, 1/0, -1/0} do r[#r + 1] = redis.call('echo', n) end return r
return {redis.call('echo', 0/0), redis.call('echo', 5e-324), redis.call('echo', 1700000000123 * 4096 + 1)}

-- Strings
return show(('abc'):sub(2, 2^31), ('abc'):sub(-2^40, 2^40), ('abc'):sub(2.9), ('abc'):sub(0), ('abc'):byte(1, 2^32))
return show(('abc'):sub(2, math.huge), ('abc'):find('b', 2^33), ('abc'):find('', 10), ('abc'):find('c', -1, true))
return show(('ab'):rep(3, ','), ('ab'):rep(0), ('ab'):rep(-1), (''):rep(1e6), ('ab'):rep(2^32 + 2), #('abc'):rep(10007))
return ('abcde'):rep(1001)
return ('%g %g %g %g %.3g %#g %G %10.2g|'):format(1e5, 1e6, 1e-5, 0.5, 1234.5, 1, 1e-10, 99.5)
return ('%.0f %.0f %.2f %5.1e %99.99f'):format(0.5, 2.5, 2.675, 12345, -1e308)
return ('%d %d %5d %-5d| %+d %05d %x %X %o %c %i %u'):format(2^53, -3.9, 1, 2, 3, 4, -1, 255, 8, 65, 7, 3)
return ('%d %d %f %g %x'):format(2^63, 0/0, 1/0, 0/0, 2^63)
return ('%q'):format('a\0b\r\n\t"\\\1\127\255')
return ('%s|%5s|%-5s|%.1s|%s'):format(1.5, 'a', 'b', 'cd', 'e\0f')
return ('%s'):format({})
return ('%s'):format(nil)
return ('%s'):format(true)
return ('%d'):format('x')
return ('%d'):format()
return ('%a'):format(1)
return ('%100d'):format(1)
return ('%'):format(1)
return show(('a\0b'):find('\0'), ('a\0b'):match('a%zb'), ('a\0b'):match('.\0x'), ('a g'):match('%g'))
return show(('abc'):gsub('', '-'), ('abc'):gsub('%w', '%%%0'), ('abc'):gsub('b', '%'), ('abc'):gsub('.', {a = 1, b = false}))
return show(('THE (quick) fox'):find('%((%a+)%)'), ('f(a(b)c)'):match('%b()'), ('a b'):gsub('%f[%w]', '^'), ('ab'):match('()b()'))
local r = {} for k, v in ('a=1, b=2'):gfind('(%w+)=(%w+)') do r[#r + 1] = k .. v end return r
return show(('a'):rep(300):find(('a?'):rep(300)))
return ('a'):gsub('a', '%2')
return ('a'):find('[a')
return ('a'):find('(a')
return ('a'):rep(40):match(('(a)'):rep(33))
return ('a'):gsub('a', true)
return string.char(256)
return ('x'):rep(9000):byte(1, -1)
return show(('\200a'):upper(), ('abc'):reverse(), 'a' < 'b', 'a\0b' < 'a\0c', 'a' < 'ab')
return #(('x'):rep(5000):gsub('x', 'yz'):upper() .. table.concat({('q'):rep(3000), 'r'}, ('s'):rep(2500)))
return 'a\.b\x41\z\65\0659\u{41}'
return '\300'
return [==[a]]b]=]]==]
return [[a [[nested]] b]]
return [[a [[b]] --[[ [[ ]]
return [=[a [=[b]=]
return [=a
return 0x1p4 .. 0xA .. 1e2
return 1LL
return 0b11
return 1..2
local goto, continue, const = 1, 2, 3 goto = goto + continue return goto + const
local function goto(t) return t end goto{} goto'a' return goto(1)
return 1 != 2
local a = 1 a += 1
return 'unfinished
for i = 1, 2 do break local x end
break
return ('').x.y
x = }

-- Errors
error()
error(nil, 2)
error(true)
error(12.5)
error('plain', 0)
error('level two', 2)
error('cut\0short')
error({})
error({err = 'CODE text'})
error({err = 7})
error(cjson.null)
error({err = 'A b', source = 'mine', line = 3})
error(setmetatable({}, {__index = {err = 'MY inherited'}}))
error(setmetatable({}, {__index = function(_, name) return redis.call('echo', 'MY ' .. name) end}))
error(setmetatable({err = 'A b'}, {__newindex = function() end}))
error(setmetatable({err = 'A b'}, {__newindex = {}, __index = {source = 'mine', line = 3}}))
error(setmetatable({err = 'A b'}, {__newindex = function() error('again') end}))
return setmetatable({}, {__index = {err = 'MY inherited'}})
error(redis.error_reply('MY error'))
error(redis.status_reply('fine'))
local function f() error('tail') end return f()
local function f() return error('tail', 2) end f()
return show(pcall(error))
return show(pcall(error, {code = 1}))
return show(pcall(error, {err = 'text'}))
return show(pcall(error, 'a', 2))
assert(false)
assert(nil, 'why')
assert(false, {})
assert(false, 12)
return {assert(1, 2)}
local t = {} t.a.b = 1
local t = {a = {}} return t.a.b.c
local a return a .. 'x'
local a = {} return a + 1
local a = {} a:m()
return 1 < 'a'
return {} < {}
return #5
for i = 1, 'x' do end
for k in 5 do end
for k in pairs(nil) do end
for k in ipairs() do end
return tostring()
return setmetatable(1, {})
setmetatable(setmetatable({}, {__metatable = 1}), {})
('a'):gsub('a', error)
('a'):rep({})
local t = setmetatable({}, {__index = function(_, k) error('no ' .. k) end}) return t.x
return tostring(setmetatable({}, {__tostring = function() return 7 end}))

-- The sandbox
x = 1
return x
return _G[{}]
return _G[5]
return try(function() return _G['\255\0x'] end)
function f() end
string.rep = nil
redis.call = nil
cjson.x = 1
rawset(_G, 'x', 1)
table.insert(redis, 1)
setmetatable(_G, nil)
getmetatable('').__index = nil
getmetatable(_G).__index = nil
setmetatable({}, {__newindex = string}).x = 1
return show(rawget(_G, 'x'), rawget(string, 'len') == string.len, getmetatable(string), getmetatable('').__index == string)
return show(rawget(_G, 'getfenv'), rawget(_G, 'setfenv'), rawget(_G, 'newproxy'), rawget(_G, 'print'), rawget(_G, 'debug'))
return show(rawget(_G, 'io'), rawget(_G, 'require'), rawget(_G, 'dofile'), rawget(_G, 'loadfile'), rawget(_G, 'module'))
return show(string, table, math, coroutine, os, _VERSION)
return show(cjson.null, type(cjson.null), cjson._NAME, cjson._VERSION, cmsgpack._NAME, cmsgpack._VERSION)

-- The server
return show(redis.pcall('nope'))
return show(redis.pcall())
return show(redis.pcall('get', {}))
redis.call('set', 'k', 'v') return cjson.encode(redis.pcall('lpop', 'k'))
redis.call('set', 'k', 'v') return redis.pcall('lpop', 'k')
redis.call('set', 'k', 'v') return redis.call('lpop', 'k')
redis.call('set', 'k', 'v') return try(redis.call, 'lpop', 'k')
return redis.call('get')
return show(redis.call('set', 'k', 'v'))
redis.call('rpush', 'k', 1, 2, 3, 4, 5) local t = redis.call('lrange', 'k', 0, -1) t[8] = 8 return show(#t, t)
redis.call('rpush', 'k', 1, 2, 3, 4, 5) local t = redis.call('lrange', 'k', 0, -1) t[3] = nil return show(#t, t)
redis.call('set', 'k', 1) redis.setresp(3) local t = redis.call('mget', 'k', 'no', 'k', 'no', 'no', 'k') return show(#t, t)
redis.call('hset', 'k', 'a', 1, 'bb', 2, 'ccc', 3, 'd', 4, 'e', 5) redis.setresp(3) return show(redis.call('hgetall', 'k'))
redis.call('sadd', 'k', 1, 2, 3, 10, 20) redis.setresp(3) return show(redis.call('smembers', 'k'))
redis.call('zadd', 'k', 1.5, 'a') redis.setresp(3) return show(redis.call('zrange', 'k', 0, -1, 'withscores'))
redis.setresp(3) local t = redis.call('info', 'cluster').verbatim_string t.string = '' return show(t)
return {map = {a = 1, b = 2, c = 3, d = {set = {x = 1, y = 1, z = 1}}}}
return show(redis.error_reply('a'), redis.error_reply('-A b'), redis.error_reply(''), redis.error_reply('A \r\nb\n'), redis.error_reply(1))
return show(redis.error_reply('\na\n'), redis.error_reply(' a'), redis.error_reply('A b\0c'), redis.status_reply('a\0b'))
return {err = 'no code'}
return {err = ''}
return {err = '\r\nA b\nc\r\n'}
return {err = '-ERR dash'}
return {ok = 'a\r\nb'}
return {1, {err = 'E inner'}, {ok = 'fine'}}
return show(redis.sha1hex(1.5), redis.sha1hex({}))
redis.sha1hex()
redis.setresp(4)
return show(redis.setresp(2.5))
redis.log(9, 'x')
redis.log(0/0, 'x')
redis.set_repl(9)
redis.set_repl(0/0)

-- bit
return show(bit.tobit(2^32 + 5), bit.tobit(2^31), bit.tobit(1.5), bit.tobit(2.5), bit.tobit(-1.5), bit.tobit('0x10'))
return show(bit.tobit(2^53), bit.tobit(2^60 + 2^40), bit.tobit(1/0), bit.tobit(0/0), bit.tobit(-2^52 - 1))
return show(bit.band(0xff, 0x0f, 6), bit.bor(1, 2, 2^31), bit.bxor(5, 1), bit.band(7), bit.bnot(0), bit.bswap(0x01020384))
return show(bit.lshift(1, 33), bit.lshift(1, -1), bit.rshift(-1, 4), bit.arshift(-256, 4), bit.rol(2^31, 1), bit.ror(1, 32))
return show(bit.tohex(255), bit.tohex(255, -4), bit.tohex(-1, 2), bit.tohex(1, 0), bit.tohex(1, 99), bit.tohex(171, -2^31))
return bit.tohex(1, nil)
return bit.band()
return bit.bor(1, 'x', {})
return bit.lshift(1)

-- cjson
return cjson.encode{1e14, 1e15, 0.1, 1/3, -0.0, 2^53, 1e-7, 123456789012345, '\127/\0é', {}, {{}}, cjson.null}
return cjson.encode{[1] = 1, [2] = 2, [4] = 4, a = 1, [1.5] = 2}
return cjson.encode{[11] = 1}
return cjson.encode{[2^31] = 1}
return cjson.encode{[1700000000123] = 1, [1700000000456] = 2, 3}
return show(cjson.decode('[0x.8, 0x1p-2, -0x0p9999, 0x1.]'))
return cjson.decode('0x1p')
return struct.pack('dddd', unpack(cjson.decode('[nan(1), -NaN(), nan(0x_), 0x1.b86b78ffe710088f80p+42]')))
return show(try(cjson.decode, 'nan(1'), try(cjson.decode, '[+]'), try(cjson.decode, '-+1'), try(cjson.decode, 'infinit'))
return cjson.encode{[1/0] = 1, [2] = 2}
local own = cjson.new() return show(own.encode_keep_buffer('off\0x'), try(own.encode_keep_buffer, '\255'), try(own.encode_max_depth, 2^63))
return cjson.encode{[true] = 1}
return cjson.encode(type)
return cjson.encode()
return cjson.encode(1, 2)
return cjson:encode()
local encode = cjson.encode return encode()
return try(cjson.decode, {})
local own, t = cjson.new(), {} t[1] = t own.encode_max_depth(200) return own.encode(t)
local t = cjson.decode('[1, null, 3, 4, 5]') t[2], t[8] = nil, 8 return show(#t, t)
return cjson.encode(cjson.decode('{"tenant":"t","lane":"mail","worker":"w","serial":7,"lane":2,"1":[]}'))
return show(cjson.decode('[1e999, -0, 0x1f, 0x1.8p1, 1E+2, -Infinity, nan, -nan, 12345678901234567890]'))
return cjson.decode('')
return cjson.decode('[1,]')
local own = cjson.new() own.decode_max_depth(200) return own.decode(('['):rep(201))
return #cjson.encode(cjson.decode(('['):rep(200) .. (']'):rep(200)))
local own = cjson.new() return show(own.encode_sparse_array(), own.encode_max_depth(), own.encode_keep_buffer(), own.decode_invalid_numbers())
local own = cjson.new() return show(own.encode_sparse_array('on', nil, 3)) .. own.encode{[5] = 1}
local own = cjson.new() return show(own.encode_invalid_numbers('null'), own.encode(1/0), own.encode_invalid_numbers(true), own.encode{0/0, -1/0})
local own = cjson.new() own.encode_number_precision('3') return own.encode{1234, 0.00012345, 100, 999.9}
cjson.new().encode_number_precision(15)
cjson.new().encode_sparse_array(true, -1)
cjson.new().encode_keep_buffer('null')
cjson.new().encode_keep_buffer({})
cjson.new().encode_max_depth(1, 2)
local own = cjson.new() own.decode_invalid_numbers(false) return own.decode('0x1')
local own = cjson.new() return show(own.decode_array_with_array_mt(), own.decode_array_with_array_mt(true), own.encode(own.decode('{"a":[],"b":[[],{}]}')))
local own = cjson.new() own.decode_array_with_array_mt(true) getmetatable(own.decode('[]')).x = 1
return cjson.encode{setmetatable({1, 2, a = 1}, {__is_cjson_array = 1}), setmetatable({}, {__is_cjson_array = false})}

-- cmsgpack and struct
return cmsgpack.pack({pool = 'p', lease = 'l', holder = 'h', 1, 2}, {1, nil, 3}, 2^63, -2^63, 2^64, 1/0, 0.1, -0.0)
return cmsgpack.pack(0/0, type, cjson.null, ('x'):rep(40))
local t = {} t.t = t return cmsgpack.pack(t)
local t = cmsgpack.unpack('\151\1\192\3\192\192\6\192') return show(#t, t)
local t = cmsgpack.unpack('\149\1\2\3\4\5') t[8] = 8 return show(#t, t)
return show(cmsgpack.unpack('\133\161a\1\161b\192\3\3\161c\4\1\5'))
return show(cmsgpack.unpack('\207\255\255\255\255\255\255\255\255\206\255\255\255\255'))
return cmsgpack.unpack('\129\192\1')
return cmsgpack.unpack('\193')
return cmsgpack.unpack()
return cmsgpack.pack()
return show(cmsgpack.unpack_one('\1\2\3', 1), cmsgpack.unpack_limit('\1\2\3', 0, 0))
return show(try(cmsgpack.unpack_limit, '\1\2', 2^63), try(cmsgpack.unpack_limit, '\1\2', 2^32), try(cmsgpack.unpack_one, '\1', 0/0))
return show(try(cmsgpack.unpack_limit, '\1\2', 1, 2^32 + 1), try(cmsgpack.unpack_limit, '\1\2', 1, -2^32 - 1))
return select('#', cmsgpack.unpack(('\1'):rep(7999)))
return select('#', cmsgpack.unpack(('\1'):rep(8000)))
return select('#', cmsgpack.unpack_limit(('\1'):rep(8000), 7999))
return select('#', struct.unpack(('b'):rep(7997), ('b'):rep(8000)))
return select('#', struct.unpack(('b'):rep(7998), ('b'):rep(8000)))
return struct.pack('LLLLLLi9', 2^64 - 2^11, 2^64, 2^64 + 2^12, 1/0, 0/0, -2^64, -1)
for size = 0, 32 do ARGV[size + 1] = show(struct.unpack('i' .. size, ('\1\130\3\132\5\6\7\8'):rep(4))) end return ARGV
return show(try(struct.unpack, 'dc0', struct.pack('d', 0/0)), try(struct.unpack, 'dc0', struct.pack('d', 2^64)))
return show(try(struct.unpack, 'b', 'a', -1), try(struct.unpack, '', 'a', -5), try(struct.unpack, 'b', 'a', 2^63))
return show(try(struct.pack), try(struct.pack, 'dz'), try(struct.pack, '\255'), try(struct.unpack, 'z'), try(struct.size, 'bz7h'))
return struct.pack('>I2<i3dfsc2', 258, -2, 0.1, 0.1, 'a', 'bcd')
return struct.pack('lLb', 2^63, -1, 300)
return show(struct.unpack('>HBc0', '\1\2\2abc'))
return struct.pack('i')
return struct.pack('z')
return struct.unpack('i', 'abcd', 0)
