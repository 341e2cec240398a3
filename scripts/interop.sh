#!/bin/sh
# Tests Picket against real Redis, Valkey and client libraries, and installs them first. Arguments filter the tests.
# Needs Debian 12 and micromamba.
set -eu
cd "$(dirname "$0")/.."
. scripts/peers.sh

# Debian's Redis 7.0 is unpacked rather than installed, which would start a service.
export REDIS7_BIN="$peers/redis7/usr/bin"
if [ ! -x "$REDIS7_BIN/redis-server" ]; then
    apt-get update -q && apt-get install -qy libjemalloc2 liblzf1
    mkdir -p "$peers/redis7"
    (cd "$peers/redis7" && apt-get download redis-server redis-tools && for deb in *.deb; do dpkg -x "$deb" .; done)
fi

tests/clients/install.sh

exec cargo test --workspace --test interop -- "$@"
