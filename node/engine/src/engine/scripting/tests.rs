mod language;
mod transient;

use std::sync::atomic::Ordering;

use picket_commands::routes::{Route, Routes};
use picket_protocol::resp::{Value, encode_command};
use picket_protocol::slot::SlotSet;

use crate::store::keyspace::Layout;
use crate::testing::{Fixture, check};

/// Each line is `Lua code => reply`. An error's place in the script is left out.
#[track_caller]
pub fn check_lua(fixture: &mut Fixture, transcript: &str) {
    for (code, expected) in transcript.lines().map(|line| line.trim().split_once(" => ").unwrap()) {
        let actual = fixture.call(&["EVAL", code, "0"]).to_string();
        assert_eq!(actual.split(" script: ").next(), Some(expected), "{code}");
    }
}

#[test]
fn values_convert_both_ways() {
    check_lua(
        &mut Fixture::new(),
        r#"return {1.9, 'a', true, false, {ok='fine'}, {{}}, nil, 'unseen'} => [1, "a", 1, nil, fine, [[]]]
        return {{double=1.5}, {map={a=1}}, {set={a=1}}, 2^63} => ["1.5", ["a", 1], ["a"], -9223372036854775808]
        return {redis.call('set', 'k', 2^53).ok, redis.call('get', 'k')} => ["OK", "9007199254740992"]
        return redis.call('get', 'none') == false => 1
        redis.call('hset', 'h', 'f', 0.1) redis.setresp(3) return redis.call('hgetall', 'h').map.f => "0.1"
        return redis.pcall('lpop', 'h').err:sub(1, 9) => "WRONGTYPE"
        return select(2, pcall(redis.call, 'nope')) => "ERR Unknown Redis command called from script"
        return redis.error_reply('oops') => -ERR oops
        return redis.call('multi') => -ERR This Redis command is not allowed from script
        local continue, const, goto = 1, 2, 3 const = continue + const + goto return const => 6
        return 'a\.b\x41' => "a.bx41""#,
    );
}

#[test]
fn a_function_returns_all_its_values() {
    check_lua(
        &mut Fixture::new(),
        r#"local function f() return redis.call('echo', ('a=1')) --[[ ) ]] :match('(.)=(.)') end return {f()} => ["a", "1"]
        return select('#', pcall(unpack, {}, 1, 100)) + select('#', xpcall(function() return unpack({}, 1, 100) end, error)) => 202
        local function f(server) return server.address:match('(.):(.)') end return {f{address = 'h:1'}} => ["h", "1"]
        local function f() return cjson.encode((function() return redis.call('echo', 'a') end)()):byte(1, 2) end return {f()} => [34, 97]"#,
    );
}

#[test]
fn an_error_keeps_its_code_names_its_line_and_counts_once() {
    let mut fixture = Fixture::new();
    fixture.check(
        r#"SET k v
        EVAL "local key = KEYS[1]\nreturn redis.call('lpop', key)" 1 k => -WRONGTYPE Operation against a key holding the wrong kind of value script: ...
        EVAL "return '\xfe'\n\xfe" 0 => -ERR Error compiling script (new function): user_script:2: '<eof>' expected near...
        EVAL "return +" 0 => -ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'"#,
    );
    assert_eq!(fixture.engine.stats.error_replies, 3);
    assert!(fixture.run(r#"EVAL "\nreturn redis.call('lpop', 'k')" 0"#).ends_with(", on @user_script:2."));
}

#[test]
fn a_script_logs_its_effects_and_is_a_claim_only_if_it_wrote() {
    let mut fixture = Fixture::new();
    fixture.check(r#"EVAL "redis.call('set', KEYS[1], ARGV[1]) redis.call('select', 2) redis.call('del', 'none') redis.call('set', 'b', 2)" 1 a 1"#);
    assert_eq!((fixture.last_logged().as_str(), fixture.claimed), ("set a 1\nSELECT 2\nset b 2", true));
    fixture.check(r#"EVAL "return redis.call('get', 'a')" 0 => "1""#);
    assert!(!fixture.claimed);
}

#[test]
fn scripts_are_kept_by_their_sha_and_only_evaluated_ones_are_evicted() {
    let mut fixture = Fixture::new();
    fixture.check(
        r#"SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        EVAL "return 2" 0 => 2
        EVALSHA 7F923F79FE76194C868D7E1D0820DE36700EB649 0 => 2"#,
    );
    (3..503).for_each(|number| _ = fixture.call(&["EVAL", &format!("return {number}"), "0"]));
    fixture.engine.share_scripts([&b"return 3"[..]]).unwrap();
    fixture.check(
        "SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db 7f923f79fe76194c868d7e1d0820de36700eb649 => [1, 0]
        SCRIPT FLUSH
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => -NOSCRIPT No matching script. Please use EVAL.
        EVALSHA 09d3822de862f46d784e6a36848b4f0736dda47a 0 => 3",
    );
}

#[test]
fn flags_decide_what_may_run_when_memory_is_full() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.maxmemory = 1);
    fixture.host.used_memory.store(1 << 30, Ordering::Relaxed);
    fixture.check(
        r##"EVAL "return redis.call('get', 'k')" 0 => nil
        EVAL "return redis.call('set', 'k', 1)" 0 => -OOM command not allowed...
        EVAL "#!lua\nreturn 1" 0 => -OOM command not allowed...
        EVAL "#!lua flags=allow-oom\nreturn redis.call('set', 'k', 1)" 0 => OK
        EVAL "#!lua flags=no-writes\nreturn redis.call('del', 'k')" 0 => -ERR Write commands are not allowed...
        EVAL_RO "return redis.call('publish', 'c', 'm')" 0 => -ERR Write commands are not allowed..."##,
    );
}

#[test]
fn a_pause_of_writes_holds_a_script_even_beside_a_read() {
    check(
        r#"MULTI
        GET k
        EVAL "return redis.call('set', 'k', 1)" 0
        b> CLIENT PAUSE 100 WRITE
        EXEC => (held)
        b> EVAL_RO "return 1" 0 => 1"#,
    );
}

#[test]
fn undeclared_keys_may_be_in_any_slot_that_the_node_serves() {
    let (mut fixture, mut routes) = (Fixture::with_layout(Layout::Slots), Routes::default());
    routes.set(&SlotSet::all(), Route::Serve);
    routes.set(&SlotSet::from_ranges([12182..=12182]), Route::Moved("there:1".into()));
    fixture.batch(|engine| engine.set_routes(routes));
    fixture.check(
        r##"EVAL "return redis.call('set', 'b', 1)" 1 a => OK
        EVAL "return redis.call('get', 'foo')" 1 a => -ERR Script attempted to access a non local key...
        EVAL "#!lua\nreturn redis.call('get', 'b')" 1 a => -ERR Script attempted to access keys that do not hash...
        EVAL "return 1" 1 foo => -MOVED 12182 there:1"##,
    );
}

#[test]
fn nothing_outlives_a_script_or_leads_out_of_the_sandbox() {
    check_lua(
        &mut Fixture::new(),
        r#"x = 1 => -ERR user_script:1: Attempt to modify a readonly table
        string.rep = nil => -ERR user_script:1: Attempt to modify a readonly table
        getmetatable('').__index.rep = nil => -ERR user_script:1: Attempt to modify a readonly table
        rawset(_G, 'x', 1) => -ERR Attempt to modify a readonly table
        table.insert(select(2, pairs(redis)), 1) => -ERR Attempt to modify a readonly table
        setmetatable(cjson, nil) => -ERR Attempt to modify a readonly table
        return newproxy => -ERR user_script:1: Script attempted to access nonexistent global variable 'newproxy'
        for _, name in ipairs{'jit', 'ffi', 'io', 'debug', 'require', 'getfenv', 'dofile'} do assert(not rawget(_G, name)) end => nil
        return type(loadstring(string.dump(function() end))) => "nil"
        return type(loadstring('#\n' .. string.dump(function() end))) => "nil"
        return type(loadstring('return 1LL')) => "nil"
        return loadstring('return _G')() == _G => 1
        return next(os) => "clock"
        local all = {unpack({}, 0, 2^31 - 1)} => -ERR user_script:1: too many results to unpack
        getmetatable('').__index = nil => -ERR user_script:1: Attempt to modify a readonly table
        return type(load(function() collectgarbage() collectgarbage('step') end)) => "function"
        local all = {unpack({}, -2^31, 2^31 - 1)} => -ERR user_script:1: too many results to unpack
        return #loadstring('return [' .. ('='):rep(1e5) .. '[ab]' .. ('='):rep(1e5) .. ']')() => 2"#,
    );
}

#[test]
fn memory_and_depth_are_bounded() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.lua_memory_limit = 2 << 20);
    check_lua(
        &mut fixture,
        r#"local t = {} while true do t[#t + 1] = {} end => -ERR not enough memory (lua-memory-limit)
        return ('x'):rep(2^30) => -ERR not enough memory (lua-memory-limit)
        local t = {} t[1], t[2] = t, t return t => -ERR not enough memory (lua-memory-limit)
        local s, t = ('x'):rep(1e5), {} for i = 1, 99 do t[i] = s end redis.call('del', unpack(t)) => -ERR user_script:1: not enough memory (lua-memory-limit)
        local s = ('x'):rep(1e5) while true do redis.call('set', 'k', s) end => -ERR Script stopped because its writes exceed lua-memory-limit.
        local s = ('x'):rep(1e5) while true do redis.call('publish', 'c', s) end => -ERR Script stopped because its writes exceed lua-memory-limit.
        return 'still here' => "still here""#,
    );
    fixture.configure(|settings| settings.lua_memory_limit = 256 << 20);
    check_lua(
        &mut fixture,
        r#"local function f() return 1 + f() end f() => -ERR user_script:1: stack overflow
        local gsub, f = string.gsub function f() gsub('a', 'a', f) end f() => -ERR C stack overflow
        local function f() coroutine.wrap(f)() end return select(2, pcall(f)):sub(-16) => "C stack overflow"
        local t = setmetatable({}, {__tostring = tostring}) tostring(t) => -ERR C stack overflow
        local function f() assert(load(f)) end return select(2, pcall(f)):sub(-16) => "C stack overflow"
        local t = {} error(setmetatable(t, {__index = function() error(t) end})) => -ERR C stack overflow
        return loadstring(('('):rep(1e5)) => nil
        return ('a'):rep(1e6):find(('a?'):rep(1e6)) => -ERR user_script:1: pattern too complex
        local function f(n) if n == 0 then return ('a'):rep(1990):find(('a?'):rep(1990)) end return ('a'):gsub('a', function() return f(n - 1) end) end return f(190) => "1"
        local function f(n) if n == 0 then cmsgpack.unpack(('\145'):rep(1e6)) end ('a'):gsub('a', function() f(n - 1) end) end f(190) => -ERR user_script:1: reached lua stack limit
        cmsgpack.unpack(('\145'):rep(1e6)) => -ERR user_script:1: reached lua stack limit
        local function f() pcall(cjson.decode, '[[[[[[1]]]]]]') return 1 + f() end return (pcall(f)) => nil"#,
    );
}

#[test]
fn a_slow_script_answers_others_and_nothing_saves_it_from_a_kill() {
    for code in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(error, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "table.sort({1, 2}, function() while true do end end)",
        "::again:: goto again",
        "repeat until false",
        "error(setmetatable({}, {__index = function() while true do end end}))",
        "local function f() return f() end f()",
        "local function f(n) if n > 0 then coroutine.wrap(f)(n - 1) coroutine.wrap(f)(n - 1) end end f(99)",
        "('a'):rep(99):find(('a*'):rep(20) .. 'b')",
        "table.insert({}, -2^31, 1)",
        "while true do load(function() return ' ' end) end",
    ] {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| settings.busy_reply_threshold_ms = 10);
        fixture.send_while_busy(&["GET k", "FUNCTION KILL", "SCRIPT KILL"]);
        let reply = fixture.call(&["EVAL", code, "0"]).to_string();
        assert!(reply.starts_with("-ERR Script killed by user with SCRIPT KILL..."), "{code}: {reply}");
        let codes: Vec<_> =
            fixture.host.replies_while_busy.lock().unwrap().iter().map(|reply| reply[..2].to_owned()).collect();
        assert_eq!(codes, ["-B", "-B", "OK"]);
        fixture.check(r#"EVAL "return 1" 0 => 1"#);
    }
}

#[test]
fn a_script_that_wrote_cannot_be_killed() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.busy_reply_threshold_ms = 10);
    fixture.send_while_busy(&["MULTI", "SCRIPT KILL", "EXEC", "SCRIPT KILL"]);
    fixture.check(r#"EVAL "redis.call('set', 'k', 1) for i = 1, 1e4 do end return 'done'" 0 => "done""#);
    let codes: Vec<_> = fixture
        .host
        .replies_while_busy
        .lock()
        .unwrap()
        .iter()
        .map(|reply| reply.split(' ').next().unwrap().to_owned())
        .collect();
    assert_eq!(codes, ["OK", "-BUSY", "-EXECABORT", "-UNKILLABLE"]);
}

const LIBRARY: &str =
    r##""#!lua name=lib\nredis.register_function('Echo', function(keys, args) return {keys[1], args[1]} end)""##;

#[test]
fn a_library_loads_whole_or_not_at_all() {
    check(&format!(
        r##"FUNCTION LOAD {LIBRARY} => "lib"
        FUNCTION LOAD {LIBRARY} => -ERR Library 'lib' already exists
        FUNCTION LOAD REPLACE "#!lua name=lib\nredis.register_function('a', function() end) redis.call('ping')" => -ERR Error registering functions: ERR user_function:2: Script attempted to access nonexistent global variable 'call'
        FUNCTION LOAD "#!lua name=other\nredis.register_function('echo', function() end)" => -ERR Function echo already exists
        FUNCTION LOAD "#!lua name=other\nwhile true do end" => -ERR Error registering functions: ERR FUNCTION LOAD timeout
        FCALL a 0 => -ERR Function not found
        FCALL eCHO 1 k v => ["k", "v"]
        FCALL_RO echo 0 => -ERR Can not execute a script with write flag using *_ro command.
        FUNCTION LIST => [["library_name", "lib", "engine", "LUA", "functions", [["name", "Echo", "description", nil, "flags", []]]]]"##
    ));
}

#[test]
fn named_arguments_are_read_as_redis_reads_them() {
    check(
        r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function{Function_Name='f', CALLBACK=function() end, Flags={'no-writes', nil, 'x', ['allow-oom']=true}}" => "lib"
        FUNCTION LIST => [["library_name", "lib", "engine", "LUA", "functions", [["name", "f", "description", nil, "flags", [no-writes]]]]]
        FUNCTION LOAD "#!lua name=other\nredis.register_function{[true]=1}" => -ERR Error registering functions: ERR named argument key given to redis.register_function is not a string"##,
    );
}

#[test]
fn libraries_come_back_from_the_log_and_from_a_dump() {
    let mut fixture = Fixture::new();
    fixture.check(&format!("FUNCTION LOAD {LIBRARY}"));
    let Value::Bulk(payload) = fixture.call(&["FUNCTION", "DUMP"]) else { panic!("a dump is a string") };
    fixture.check("FUNCTION DELETE lib \n FCALL echo 0 => -ERR Function not found");
    assert_eq!(fixture.call(&[&b"FUNCTION"[..], b"RESTORE", &payload]).to_string(), "OK");

    let mut replica = fixture.fresh_engine();
    fixture.log.iter().for_each(|(time, journal)| replica.replay(*time, journal).unwrap());
    assert_eq!(replica.scripts.counts().functions, 1);
    replica.clear();
    assert_eq!(replica.scripts.counts().functions, 0);
}

#[test]
fn a_logged_library_loads_under_any_memory_limit() {
    let mut fixture = Fixture::new();
    fixture.check(
        r##"FUNCTION LOAD "#!lua name=big\nlocal pad = ('x'):rep(3e6) redis.register_function('f', function() return #pad end)""##,
    );
    let (mut replica, (time, journal)) = (fixture.fresh_engine(), &fixture.log[0]);
    replica.keyspace.settings.lua_memory_limit = 1 << 20;
    replica.replay(*time, journal).unwrap();
    assert_eq!(replica.scripts.counts().functions, 1);
}

/// LuaJIT, which an earlier version ran, has `+=`.
const STORED: &str = "#!lua name=old\nredis.register_function('count', function() local n = 1 n += 1 return n end)";

#[test]
fn a_stored_library_that_no_longer_compiles_is_kept_until_it_is_replaced() {
    let mut fixture = Fixture::new();
    let refusal = fixture.call(&["FUNCTION", "LOAD", STORED]).to_string();
    assert!(refusal.starts_with("-ERR Error compiling function: user_function:2:"), "{refusal}");

    let (mut journal, mut restarted) = (Vec::new(), fixture.fresh_engine());
    encode_command(&mut journal, ["FUNCTION", "LOAD", STORED].map(str::as_bytes));
    restarted.replay(0, &journal).unwrap();
    assert_eq!(restarted.scripts.library_sources().collect::<Vec<_>>(), [STORED.as_bytes()]);

    let mut payload = Vec::new();
    picket_rdb::write::function_library(&mut payload, STORED.as_bytes());
    picket_rdb::write::seal_payload(&mut payload, 0, picket_rdb::Version::REDIS_7_0);
    assert_eq!(fixture.call(&[&b"FUNCTION"[..], b"RESTORE", &payload]).to_string(), "OK");
    assert_eq!(fixture.call(&["FUNCTION", "DUMP"]), Value::Bulk(payload));
    fixture.check("FCALL count 0 => -ERR Function not found. It may be in the library 'old'...");
    fixture.call(&["FUNCTION", "LOAD", "REPLACE", &STORED.replace("+= 1", "= n + 1")]);
    fixture.check("FCALL count 0 => 2 \n FCALL other 0 => -ERR Function not found");
}

#[test]
fn garbage_does_not_fail_a_script_whose_live_data_is_a_tenth_of_the_limit() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.lua_memory_limit = 4 << 20);
    fixture.call(&["SET", "k", &"v".repeat(400_000)]);
    check_lua(
        &mut fixture,
        r#"local t, s = {}, '' for i = 1, 5000 do t[i] = 'field:' .. i end for i = 1, 5000 do s = s .. t[i] end return #s => 48893
        local s = ('x'):rep(4e5) for i = 1, 100 do s = s:sub(4) .. (100 + i) end return #s => 400000
        local n = 0 for i = 1, 100 do n = n + #(redis.call('get', 'k') .. i) end return n => 40000192
        for i = 1, 50 do local t = {} for j = 1, 16000 do t[j] = j end cjson.decode(cjson.encode(t)) end return 1 => 1
        pcall(function() local t = {} while true do t[#t + 1] = {} end end) local t = {} return #('x'):rep(4e5) => 400000"#,
    );
}

#[test]
fn what_has_died_since_the_last_collection_makes_way_for_a_long_string() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.lua_memory_limit = 4 << 20);
    let drop_most =
        "local s, t = ('x'):rep(3e5), {} for i = 1, 28 do t[i] = ('x'):rep(1e5) .. i end collectgarbage() t = nil";
    for long in ["('y'):rep(15e5)", "s .. s .. s .. s .. s", "table.concat({s, s, s, s, s})"] {
        assert_eq!(fixture.call(&["EVAL", &format!("{drop_most} return #({long})"), "0"]).to_string(), "1500000");
    }
}

#[test]
fn the_interpreter_shrinks_back_after_a_big_script() {
    let mut fixture = Fixture::new();
    let argument = "x".repeat(8 << 20);
    for (code, argument) in [
        ("local t = {} for i = 1, 3e5 do t[i] = 'v' .. i end return 1", ""),
        ("local s = ('x'):rep(4e6) return #(s .. s)", ""),
        ("return #ARGV[1]", &argument),
    ] {
        assert!(matches!(fixture.call(&["EVAL", code, "0", argument]), Value::Integer(_)));
        assert!(
            fixture.engine.scripts.lua_memory() < 256 << 10,
            "{} bytes after {code}",
            fixture.engine.scripts.lua_memory()
        );
    }
}

#[test]
fn a_table_that_was_refused_memory_is_still_whole() {
    let mut fixture = Fixture::new();
    let code = "local t, n = {}, 0 pcall(function() while true do t[n + 1] = 1 n = n + 1 t[-n] = 1 end end) \
        for i = 1, n do assert(t[i]) end return n > 0";
    for limit in (10..30).map(|step| step * 40_000) {
        fixture.configure(|settings| settings.lua_memory_limit = limit);
        assert_eq!(fixture.call(&["EVAL", code, "0"]).to_string(), "1");
    }
}
