//! The expected replies are those of Redis 8.8, but for `goto`. The interop tests compare many more with a running one.

use super::check_lua;
use crate::testing::Fixture;

#[test]
fn fields_come_in_the_order_of_redis() {
    check_lua(
        &mut Fixture::new(),
        r#"return (cjson.encode{pool = 'p', lease = 'l', holder = 'h'}:gsub('"', '')) => "{holder:h,pool:p,lease:l}"
        return (cjson.encode(cjson.decode('{"tenant":1,"lane":2,"worker":3,"serial":4}')):gsub('"', '')) => "{worker:3,tenant:1,serial:4,lane:2}"
        local t, order = {}, '' for i = 1, 9 do t[('k'):rep(70) .. i .. ('k'):rep(70)] = i end for _, i in pairs(t) do order = order .. i end return order => "745631298"
        local order = '' for key in pairs(cmsgpack.unpack(cmsgpack.pack{[3] = 1, [1] = 1, [2] = 1, x = 1, y = 1})) do order = order .. key end return order => "123yx"
        return redis.sha1hex(cmsgpack.pack{pool = 'p', lease = 'l', holder = 'h', [1.5] = 1}) => "2362c183410579608172623d69a587faaaf17658""#,
    );
}

#[test]
fn the_language_is_that_of_redis() {
    check_lua(
        &mut Fixture::new(),
        r#"return #{1, nil, 3} => 3
        return ('abc'):sub(2, 2^31) => "bc"
        return ('%g %.0f %d'):format(1e5 + 0.5, 2.5, 2^53) => "100000 2 9007199254740992"
        return redis.sha1hex(('%q'):format('\0\r\n\1')) => "80d9cb130ae0bdc136fec32c44c0b8ff786a2602"
        local function f(...) return arg.n .. arg[2] end return f('a', 'b') => "2b"
        return 1e14 .. ' ' .. 99999999999999 .. ' ' .. tonumber('007') .. ' ' .. math.log(1, 2) .. ' ' .. tostring(cjson.null) => "1e+14 99999999999999 7 0 userdata: (nil)"
        math.randomseed(42) return math.random(1e9) .. ' ' .. math.random() => "744525001 0.34270147855519"
        return bit.tohex(bit.arshift(-256, 36), -4) .. bit.tobit(2^32 + 2.5) .. bit.bxor(1, 2, 2^31) => "FFF02-2147483645"
        return redis.call('echo', 1700000468 + 706092 / 1e6) => "1.7000004687060919e+9"
        return [[a [[b]] => "a [[b"
        return (cjson.encode{[1700000000123] = 1}:gsub('"', '')) => "{1700000000123:1}"
        local own = cjson.new() own.decode_array_with_array_mt(true) return own.encode(own.decode('[[], {}]')) => "[[],{}]""#,
    );
}

#[test]
fn errors_read_as_they_do_in_redis() {
    check_lua(
        &mut Fixture::new(),
        r#"local t = {} return t.a.b => -ERR user_script:1: attempt to index field 'a' (a nil value)
        return ('%s'):format({}) => -ERR user_script:1: bad argument #1 to 'format' (string expected, got table)
        math.random(0) => -ERR user_script:1: bad argument #1 to 'random' (interval is empty)
        return unpack({}, 1, 1e4) => -ERR user_script:1: too many results to unpack
        local encode = cjson.encode return encode() => -ERR user_script:1: bad argument #1 to 'encode' (expected 1 argument)
        return bit.band(1, 'x') => -ERR user_script:1: bad argument #2 to 'band' (number expected, got string)
        return (cjson.encode(redis.pcall('nope')):gsub('"', '')) => "{ignore_error_stats_update:true,err:ERR Unknown Redis command called from script}""#,
    );
}

#[test]
fn a_raised_table_is_read_through_its_metatable() {
    let mut fixture = Fixture::new();
    check_lua(
        &mut fixture,
        r#"error(setmetatable({}, {__index = {err = 'MY inherited'}})) => -MY inherited
        error(setmetatable({}, {__index = function(_, name) return redis.call('echo', 'MY ' .. name) end})) => -MY err
        error(setmetatable({err = 'A b'}, {__newindex = function() error('again') end})) => -ERR user_script:1: again
        error(cjson.null) => -ERR userdata: (nil)"#,
    );
    fixture.check(r#"EVAL "error(setmetatable({err = 'A b'}, {__newindex = {}}))" 0 => -A b"#);
}

#[test]
fn goto_follows_the_rules_of_later_versions() {
    check_lua(
        &mut Fixture::new(),
        r#"local sum = 0 for i = 1, 5 do if i % 2 == 0 then goto continue end local j = i sum = sum + j ::continue:: end return sum => 9
        for i = 1, 3 do for j = 1, 3 do if i * j == 4 then goto found end end end do return 0 end ::found:: return 1 => 1
        local fs, i = {}, 1 ::top:: local own = i fs[i] = function() return own end i = i + 1 if i < 3 then goto top end return {fs[1](), fs[2]()} => [1, 2]
        local fs = {} for i = 1, 2 do do local own = i fs[i] = function() return own end goto continue end ::continue:: end return {fs[1](), fs[2]()} => [1, 2]
        local n = 0 repeat local m = n n = n + 1 goto test ::test:: until m == 2 return n => 3
        local n = 0 ::a:: n = n + 1 do goto a ::a:: end while n < 2 do goto a end return n => 2
        ::a:: local x = x or 0 => -ERR user_script:1: Script attempted to access nonexistent global variable 'x'
        goto a local x ::a:: return x => -ERR Error compiling script (new function): user_script:1: <goto a> jumps into the scope of a local
        for i = 1, 1 do goto a end local x ::a:: return x => -ERR Error compiling script (new function): user_script:1: <goto a> jumps into the scope of a local
        repeat goto a local x ::a:: until x => -ERR Error compiling script (new function): user_script:1: <goto a> jumps into the scope of a local
        ::a:: return function() goto a end => -ERR Error compiling script (new function): user_script:1: undefined label 'a'
        do ::a:: end goto a => -ERR Error compiling script (new function): user_script:1: undefined label 'a'
        ::a:: ::a:: => -ERR Error compiling script (new function): user_script:1: duplicate label 'a'"#,
    );
}
