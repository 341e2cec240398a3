//! Any Lua code, and any bytes in the hands of its codecs, end in a reply and leave the interpreter working.
//!
//! An input is a script, then a zero byte and its one argument.

use fastrand::Rng;

use crate::{Target, commands, insert_line};

pub const TARGET: Target = Target { name: "scripts", check, enrich };

/// A line each. They share the variables of [`PRELUDE`].
const STATEMENTS: &str = include_str!("statements.lua");
const PRELUDE: &[u8] = b"local s, t, n = ARGV[1], {}, 1 ";

fn check(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let code = [PRELUDE, parts.next().unwrap()].concat();
    let argument = parts.next().unwrap_or_default();
    let mut fixture = commands::fixture();
    fixture.configure(|settings| settings.busy_reply_threshold_ms = 300);
    fixture.check("HSET h a 1 b 2");
    // It may not write, or an endless loop could not be killed.
    fixture.send_while_busy(&["SCRIPT KILL"]);
    assert!(fixture.exchange("a", &[&b"EVAL_RO"[..], &code, b"0", argument]).0.ends_with(b"\r\n"));
    fixture.check(r#"EVAL "return redis.call('hlen', 'h')" 0 => 2"#);
}

fn enrich(input: &mut Vec<u8>, rng: &mut Rng) {
    let statement = rng.choice(STATEMENTS.lines().collect::<Vec<_>>()).unwrap();
    insert_line(input, statement.as_bytes(), rng);
}
