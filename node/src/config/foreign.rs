//! What Picket does with the settings of Redis and Valkey that it does not have.
//!
//! Tuning for machinery that is not here is accepted. A setting that promises a protection or a
//! behaviour is refused, unless its value asks for nothing.

const WITHOUT_EFFECT: &str = "
    active-defrag-cycle-max active-defrag-cycle-min active-defrag-cycle-us active-defrag-ignore-bytes
    active-defrag-max-scan-fields active-defrag-threshold-lower active-defrag-threshold-upper active-expire-effort
    activerehashing always-show-logo aof-load-corrupt-tail-max-size aof-load-truncated
    aof-rewrite-cpulist aof-rewrite-incremental-fsync aof-timestamp-enabled aof-use-rdb-preamble aof_rewrite_cpulist
    array-slice-size array-sparse-kmax array-sparse-kmin bgsave-cpulist bgsave_cpulist bio-cpulist bio_cpulist
    cluster-allow-pubsubshard-when-down cluster-allow-reads-when-down cluster-allow-replica-migration
    cluster-announce-bus-port cluster-announce-human-nodename cluster-blacklist-ttl cluster-compatibility-sample-ratio
    cluster-config-file cluster-config-save-behavior cluster-link-sendbuf-limit cluster-manual-failover-timeout
    cluster-migration-barrier cluster-node-timeout cluster-port cluster-replica-validity-factor
    cluster-slave-validity-factor cluster-slot-migration-handoff-max-lag-bytes cluster-slot-migration-log-max-len
    cluster-slot-migration-write-pause-timeout cluster-slot-stats-enabled commandlog-large-reply-max-len
    commandlog-large-request-max-len commandlog-reply-larger-than commandlog-request-larger-than crash-log-enabled
    crash-memcheck-enabled dual-channel-replication-enabled dynamic-hz enable-module-command
    enable-protected-configs events-per-io-thread extended-redis-compatibility hash-seed hide-user-data-from-log hz
    ignore-warnings io-threads-do-reads jemalloc-bg-thread key-memory-histograms latency-tracking
    latency-tracking-info-percentiles lazyfree-lazy-eviction lazyfree-lazy-expire lazyfree-lazy-server-del
    lazyfree-lazy-user-del lazyfree-lazy-user-flush list-compress-depth list-max-ziplist-entries
    list-max-ziplist-value locale-collate log-timestamp-format lookahead lua-replicate-commands
    max-new-connections-per-cycle max-new-tls-connections-per-cycle maxmemory-eviction-tenacity
    mptcp no-appendfsync-on-rewrite oom-score-adj oom-score-adj-values prefetch-batch-max-size proc-title-template
    propagation-error-behavior rdb-del-sync-files rdb-save-incremental-fsync rdb-version-check rdbchecksum
    rdbcompression rdma-bind rdma-completion-vector rdma-rx-size repl-backlog-ttl repl-disable-tcp-nodelay
    repl-diskless-load repl-diskless-sync repl-diskless-sync-delay repl-diskless-sync-max-replicas repl-mptcp
    repl-ping-replica-period repl-ping-slave-period replica-full-sync-buffer-limit replica-ignore-disk-write-errors
    replica-ignore-maxmemory replica-lazy-flush sanitize-dump-payload server-cpulist server_cpulist set-proc-title
    slave-ignore-maxmemory slave-lazy-flush slot-migration-max-failover-repl-bytes slowlog-entry-max-argc
    slowlog-entry-max-string-len stream-idmp-duration stream-idmp-maxsize supervised syslog-enabled syslog-facility
    syslog-ident tcp-backlog tls-auto-reload-interval tls-dh-params-file tls-prefer-server-ciphers
    tls-session-cache-size tls-session-cache-timeout tls-session-caching unixsocketgroup unixsocketperm
    vset-force-single-threaded-execution
";

/// Names, the value with which they ask for nothing, and what to do instead of any other.
pub(super) const REFUSED: &[(&str, &str, &str)] = &[
    ("rename-command", "", "commands cannot be renamed; deny them with an ACL rule such as -flushall"),
    ("loadmodule", "", "Picket loads no modules; Bloom filters are built in"),
    ("cluster-announce-tls-port cluster-announce-client-tls-port", "0", "use cluster-announce-port"),
    ("tls-protocols tls-ciphers tls-ciphersuites", "", "Picket offers TLS 1.2 and 1.3, with rustls's ciphers"),
    ("tls-client-cert-file tls-client-key-file", "", "tls-cert-file and tls-key-file serve for dialling too"),
    ("tls-key-file-pass tls-client-key-file-pass", "", "decrypt the key, and guard it by its file's permissions"),
    ("tls-ca-cert-dir", "", "put the authorities in tls-ca-cert-file"),
    ("tls-auth-clients-user", "off", "a certificate does not log in; use AUTH"),
    ("unixsocket", "", "Picket listens on TCP only"),
    ("rdma-port", "0", "Picket listens on TCP only"),
    ("bind-source-addr", "", "Picket cannot choose the source address of its connections"),
    ("socket-mark-id", "0", "Picket does not mark its packets"),
    ("replica-read-only slave-read-only", "yes", "a replica never takes writes"),
    ("replica-announced", "yes", "clients are told of every replica"),
    ("cluster-replica-no-failover cluster-slave-no-failover", "no", "use replica-priority 0"),
    ("cluster-preferred-endpoint-type", "ip", "give the host name as cluster-announce-ip"),
    ("cluster-announce-client-ipv4 cluster-announce-client-ipv6", "", "use cluster-announce-ip"),
    ("cluster-announce-client-port", "0", "use cluster-announce-port"),
    ("cluster-databases", "1", "cluster clients have one database, and the others are for a gateway"),
    ("import-mode", "no", "use REPLICAOF or cluster-cli import"),
    ("shutdown-on-sigint shutdown-on-sigterm", "default", "a signal saves if there are save rules"),
];

/// Whether `name` may be given `value`; `None` if Redis and Valkey do not know it either.
pub(super) fn judge(name: &str, value: &str) -> Option<Result<(), String>> {
    let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
    match REFUSED.iter().find(|(names, ..)| is_among(names)) {
        Some((_, harmless, _)) if value.eq_ignore_ascii_case(harmless) => Some(Ok(())),
        Some((.., remedy)) => Some(Err(format!("not supported: {remedy}"))),
        None => is_among(WITHOUT_EFFECT).then_some(Ok(())),
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    REFUSED.iter().map(|&(names, ..)| names).chain([WITHOUT_EFFECT]).flat_map(str::split_whitespace)
}
