#!/bin/sh
# Fuzzes under AddressSanitizer: scripts/fuzz.sh resp|rdb|log|commands|scripts SECONDS [libFuzzer's options or inputs]
# The corpus and any failing input are kept in target/fuzz/TARGET/. Needs a C++ compiler.
set -eu
cd "$(dirname "$0")/.."
export PICKET_FUZZ_TARGET="${1:?name a target}"
seconds="${2:?say for how many seconds}"
shift 2

RUSTC_WRAPPER="$PWD/fuzz/instrument.sh" cargo build --manifest-path fuzz/Cargo.toml --target-dir target/fuzz

mkdir -p "target/fuzz/$PICKET_FUZZ_TARGET/corpus"
cd "target/fuzz/$PICKET_FUZZ_TARGET"
[ -f "${1:-}" ] || set -- "$@" corpus
exec ../debug/picket-fuzz -max_total_time="$seconds" -timeout=60 -print_final_stats=1 "$@"
