#!/bin/sh
# A cluster on this machine: scripts/cluster.sh up|down|status|add|restart. Add --help to see each one's options.
# Its programs are built for a short wait, in target/quick. To measure speed, set PICKET_PROFILE=release.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
profile=${PICKET_PROFILE:-quick}
cli=${CARGO_TARGET_DIR:-$root/target}/$profile/cluster-cli
if [ "${1-}" = up ] || [ "${1-}" = restart ] || [ ! -x "$cli" ]; then
    (cd "$root" && cargo build --profile "$profile" --locked \
        --bin picket-node --bin picket-sentinel --bin picket-gateway --bin cluster-cli)
fi
exec "$cli" local "$@"
