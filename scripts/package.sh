#!/bin/sh
# Builds a release archive of the four programs and the manual, and prints its path.
set -eu
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
cargo build --release --locked --bin picket-node --bin picket-sentinel --bin picket-gateway --bin cluster-cli
name=picket-$("$target/release/cluster-cli" --version | cut -d' ' -f2)-$(rustc --print host-tuple)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/bin"
for program in picket-node picket-sentinel picket-gateway cluster-cli; do
    cp "$target/release/$program" "$stage/$name/bin/"
done
cp -R README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs "$stage/$name/"
tar -czf "$target/$name.tar.gz" -C "$stage" "$name"
echo "$target/$name.tar.gz"
