#!/bin/sh
# A cluster on this machine: scripts/cluster.sh up|down|status|add|restart. Add --help to see each one's options.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
cli=${CARGO_TARGET_DIR:-$root/target}/release/cluster-cli
if [ "${1-}" = up ] || [ "${1-}" = restart ] || [ ! -x "$cli" ]; then
    (cd "$root" && cargo build --release --locked --bin picket-node --bin picket-sentinel --bin cluster-cli)
fi
exec "$cli" local "$@"
