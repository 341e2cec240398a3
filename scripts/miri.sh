#!/bin/sh
# Runs the tests of the engine's `unsafe` data structures under Miri. It installs a nightly toolchain.
set -eu
cd "$(dirname "$0")/.."
rustup toolchain install nightly --profile minimal --component miri,rust-src --no-self-update
# proptest reads its environment and its folder.
export MIRIFLAGS=-Zmiri-disable-isolation PROPTEST_CASES=3
exec cargo +nightly miri test -p picket-engine --lib -- \
    structures::block an_index_behaves keyspace::entry tests::aliasing
