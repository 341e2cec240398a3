#!/bin/sh
# Measures Picket beside Redis and Valkey: scripts/bench.sh speed|memory [start of a row's name]...
# Needs Linux, two idle cores and micromamba. The rows are in tests/bench/.
set -eu
cd "$(dirname "$0")/.."
. scripts/peers.sh
cargo build --release --workspace --bin picket-node --bin picket-bench
export PICKET_BIN="${CARGO_TARGET_DIR:-$PWD/target}/release"
exec taskset -c 1 "$PICKET_BIN/picket-bench" "$@"
