#!/bin/sh
# Runs a cluster under load through seeded kills, freezes and partitions, then checks what its clients were told.
# With --gateway they go through gateways, and each of their commands must run exactly once.
# Needs Linux with iproute2 and nftables. --saturate overloads it instead, and needs neither. See --help.
set -eu
cd "$(dirname "$0")/.."
# With the whole workspace's features, the dependencies are those that the tests have built already.
cargo build --quiet --workspace --features chaos --bin picket-chaos
exec "${CARGO_TARGET_DIR:-target}/debug/picket-chaos" "$@"
