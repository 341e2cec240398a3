//! Runs the same Lua on Picket and on Redis, and expects the same bytes.

mod tables;

use picket_tests::{Program, Request, Server, Wire};

const PRELUDE: &str = include_str!("prelude.lua");
const CORNERS: &str = include_str!("corners.lua");

/// Picket and Redis, in that order.
struct Pair {
    _servers: [Server; 2],
    wires: [Wire; 2],
    differences: Vec<String>,
}

impl Pair {
    fn start() -> Self {
        let flags = ["--save", "", "--appendonly", "no"];
        let servers = [Server::node(&flags), Server::new(Program::Redis, &flags)];
        servers[1].start();
        let wires = servers.each_ref().map(Server::wire);
        Self { _servers: servers, wires, differences: Vec::new() }
    }

    /// Returns what Redis replied. A difference is noted under the name of `code`.
    fn ask(&mut self, words: &[&str], code: &str) -> String {
        let words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
        let request = Request { words, comparison: String::new() };
        let [ours, theirs] =
            self.wires.each_mut().map(|wire| wire.send(request.encoded()).reply().1.escape_ascii().to_string());
        if ours != theirs {
            self.differences.push(format!("{code:.2000}\n    Picket: {ours:.1000}\n    Redis:  {theirs:.1000}"));
        }
        theirs
    }

    fn eval(&mut self, code: &str) -> String {
        self.ask(&["FLUSHALL"], code);
        self.ask(&["EVAL", &format!("{PRELUDE}{code}"), "1", "k", "a", "b", "c"], code)
    }

    fn expect_no_difference(self) {
        assert!(self.differences.is_empty(), "\n{}", self.differences.join("\n"));
    }
}

fn corners() -> impl Iterator<Item = &'static str> {
    CORNERS.lines().filter(|line| !line.is_empty() && !line.starts_with("--"))
}

#[test]
fn the_corners_of_the_language_are_those_of_redis() {
    let mut pair = Pair::start();
    for code in corners() {
        pair.eval(code);
    }
    pair.expect_no_difference();
}

#[test]
fn they_are_the_same_in_a_function() {
    let mut pair = Pair::start();
    for code in corners() {
        let library = format!(
            "#!lua name=corner\n{PRELUDE}redis.register_function('corner', function(KEYS, ARGV, ...) {code}\nend)"
        );
        pair.ask(&["FLUSHALL"], code);
        if !pair.ask(&["FUNCTION", "LOAD", "REPLACE", &library], code).starts_with('-') {
            pair.ask(&["FCALL", "corner", "1", "k", "a", "b", "c"], code);
        }
    }
    pair.expect_no_difference();
}

#[test]
fn numbers_reach_commands_with_the_digits_of_redis() {
    let mut pair = Pair::start();
    for number in ["1700000000 + math.random(1e9) / 1e6", "math.ldexp(math.random() + 1/3, math.random(-1074, 1023))"] {
        for seed in 0..200 {
            pair.eval(&format!(
                "math.randomseed({seed}) local t = {{}} for i = 1, 50 do t[i] = redis.call('echo', {number}) end return t"
            ));
        }
    }
    pair.expect_no_difference();
}

#[test]
fn scores_are_replied_with_the_digits_of_redis() {
    let mut pair = Pair::start();
    let mut rng = fastrand::Rng::with_seed(1);
    // A long name makes the set a large one, whose scores ZSCAN spells in another way.
    for member in ["m", &"m".repeat(65)] {
        pair.ask(&["FLUSHALL"], member);
        for _ in 0..2000 {
            let digits = rng.u64(..) >> rng.u32(..64);
            let exponent = if rng.bool() { rng.i32(-20..5) } else { rng.i32(-320..285) };
            let score = format!("{digits}e{exponent}");
            pair.ask(&["ZADD", "z", &score, member], &score);
            pair.ask(&["ZSCORE", "z", member], &score);
            pair.ask(&["ZSCAN", "z", "0"], &score);
        }
    }
    pair.expect_no_difference();
}

#[test]
fn generated_tables_are_spelled_as_redis_spells_them() {
    let mut pair = Pair::start();
    for seed in 0..1000 {
        let code = tables::script(&mut fastrand::Rng::with_seed(seed));
        let reply = pair.eval(&code);
        assert!(reply.starts_with('*'), "seed {seed} makes a script that fails: {reply}");
    }
    pair.expect_no_difference();
}
