#!/bin/sh
# Fuzzes under AddressSanitizer: scripts/fuzz.sh resp|rdb|log|commands|scripts SECONDS [libFuzzer's options or inputs]
# The corpus and any failing input are kept in target/fuzz/TARGET/. Needs a C++ compiler.
set -eu
cd "$(dirname "$0")/.."
export PICKET_FUZZ_TARGET="${1:?name a target}"
seconds="${2:?say for how many seconds}"
shift 2

coverage=-Cllvm-args=-sanitizer-coverage
# RUSTC_BOOTSTRAP lets a stable compiler take -Z.
RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Cpasses=sancov-module $coverage-level=4 \
$coverage-inline-8bit-counters $coverage-pc-table $coverage-trace-compares" \
    cargo build --manifest-path fuzz/Cargo.toml --target host-tuple --target-dir target/fuzz

mkdir -p "target/fuzz/$PICKET_FUZZ_TARGET/corpus"
cd "target/fuzz/$PICKET_FUZZ_TARGET"
[ -f "${1:-}" ] || set -- "$@" corpus
exec "../$(rustc --print host-tuple)/debug/picket-fuzz" -max_total_time="$seconds" -timeout=60 -print_final_stats=1 "$@"
