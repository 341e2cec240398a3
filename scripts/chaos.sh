#!/bin/sh
# Runs a cluster under load through seeded kills, freezes and partitions, then checks what its clients were told.
# Needs Linux with iproute2 and nftables. --saturate overloads it instead, and needs neither. See --help.
set -eu
cd "$(dirname "$0")/.."
exec cargo run --quiet --package picket-tests --features chaos --bin picket-chaos -- "$@"
