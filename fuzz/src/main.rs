//! One libFuzzer program for all targets. `PICKET_FUZZ_TARGET` names the one to run.
//!
//! No corpus is needed to start: each target can make up good input, which is then mutated like any other.
#![no_main]

mod commands;
mod log;
mod rdb;
mod resp;
mod scripts;
#[path = "../../tests/src/workload/mod.rs"]
#[allow(dead_code, reason = "it also serves the comparison with Redis")]
mod workload;

use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

struct Target {
    name: &'static str,
    /// Panics if the input shows a fault.
    check: fn(&[u8]),
    /// Adds something well-formed to an input, or replaces it by that.
    enrich: fn(&mut Vec<u8>, &mut Rng),
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let targets = [resp::TARGET, rdb::TARGET, log::TARGET, commands::TARGET, scripts::TARGET];
    let names = targets.each_ref().map(|target| target.name);
    let wanted = std::env::var("PICKET_FUZZ_TARGET").unwrap_or_default();
    targets.into_iter().find(|target| target.name == wanted).unwrap_or_else(|| {
        eprintln!("The targets are: {}", names.join(", "));
        std::process::exit(2)
    })
});

fuzz_target!(|input: &[u8]| (TARGET.check)(input));

fuzz_mutator!(|buffer: &mut [u8], length: usize, longest: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.u8(..4) > 0 {
        return fuzzer_mutate(buffer, length, longest);
    }
    let mut input = buffer[..length].to_vec();
    (TARGET.enrich)(&mut input, &mut rng);
    input.truncate(longest);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
});

/// Puts `line` between two lines of `text`.
fn insert_line(text: &mut Vec<u8>, line: &[u8], rng: &mut Rng) {
    let before = &text[..rng.usize(..=text.len())];
    let at = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    text.splice(at..at, [line, b"\n"].concat());
}
