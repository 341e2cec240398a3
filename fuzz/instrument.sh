#!/bin/sh
# A RUSTC_WRAPPER that adds AddressSanitizer and libFuzzer's counters to Picket's own crates. Generic code of other
# crates is compiled there too. The rest of them, such as TLS and the runtime, would only take long to build.
case "${CARGO_CRATE_NAME:-}" in
picket_*)
    coverage=-Cllvm-args=-sanitizer-coverage
    # RUSTC_BOOTSTRAP lets a stable compiler take -Z. Shared generics could come from a crate without the checks.
    RUSTC_BOOTSTRAP=1 exec "$@" -Zsanitizer=address -Zshare-generics=n -Cpasses=sancov-module $coverage-level=4 \
        $coverage-inline-8bit-counters $coverage-pc-table $coverage-trace-compares
    ;;
*) exec "$@" ;;
esac
