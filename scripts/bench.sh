#!/bin/sh
# Measures Picket beside Redis and Valkey:
#   scripts/bench.sh speed|claims|gateway|memory|tails|large|growth|hit-rate|threads|footprint [start of a row's name]...
# Needs Linux, two idle cores, 4 GB of free memory (8 GB for `large`) and micromamba, and for `gateway` Debian's
# nutcracker. The rows are in tests/bench/rows/.
set -eu
cd "$(dirname "$0")/.."
. scripts/peers.sh
cargo build --release --workspace --bins
export PICKET_BIN="${CARGO_TARGET_DIR:-$PWD/target}/release"
exec taskset -c 1 "$PICKET_BIN/picket-bench" "$@"
