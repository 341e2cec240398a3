//! Every setting of a node, declared once.
//!
//! A row gives the field (whose name, with dashes, is the setting's), any other names, the type, the
//! default, the written [form](super::forms), and whether it is `Live`, `Fixed` at start or `Hidden`
//! from `CONFIG` too. Its one line of documentation is also its help.

mod declaration;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use picket_engine::settings::{self as engine, Packing};
use picket_engine::settings::{EventFilter, EvictionPolicy};
use picket_runtime::link::Secret;
use picket_runtime::logging;
use picket_runtime::net::{ClientAuth, Tls, TlsFiles};

use self::declaration::declare_settings;
pub(super) use self::declaration::{Access, Declaration};
use super::forms::{Bytes, Choice, FileName, Flag, Millis, Number, Optional, Parsed, Password, Path, Seconds, Text};
use super::lists::{AddressList, BindAddress, BindList, HostAndPort, OutputLimits, PerClass, SaveRule, SaveRules};

const MB: usize = 1 << 20;

declare_settings! {
    "Network" {
        /// The addresses to listen on. One that starts with `-` may be missing.
        bind: Vec<BindAddress> = "* -::*", BindList, Fixed;
        /// The one port for clients, replicas and sentinels.
        port: u16 = "6379", Number(0..), Fixed;
        /// Serve `/metrics`, `/health` and `/ready` over HTTP on this port; 0 does not.
        metrics_port: u16 = "0", Number(0..), Fixed;
        /// Threads that serve connections; 0 means one for every two cores, at most 8.
        io_threads: usize = "0", Number(0..=256), Fixed;
        /// Connections past this many are refused.
        maxclients: usize = "10000", Number(1..), Live;
        /// Close a client that has been idle this long; 0 never does.
        timeout: Duration = "0", Seconds(0), Live;
        /// Probe a silent connection after this long; 0 never does.
        tcp_keepalive: Duration = "300", Seconds(0), Live;
        /// The longest argument of a command, and the longest string.
        proto_max_bulk_len: usize = "512mb", Bytes(MB), Live;
        /// Close a client whose unread requests pass this size.
        client_query_buffer_limit: usize = "1gb", Bytes(MB), Live;
        /// Close a client whose unsent replies pass the hard limit, or the soft one for that many seconds.
        client_output_buffer_limit: OutputLimits = "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", PerClass, Live;
    }
    "Security" {
        /// Serve only loopback clients until a password is set.
        protected_mode: bool = "yes", Flag, Live;
        /// The password of the default user. Also taken from `PICKET_REQUIREPASS`.
        requirepass: Option<Secret> = "", Password, Live;
        /// A file that holds `requirepass`.
        requirepass_file: Option<PathBuf> = "", Optional(Path), Fixed;
        /// What nodes, sentinels and `cluster-cli` prove to each other. Also taken from `PICKET_CLUSTER_SECRET`.
        cluster_secret: Option<Secret> = "", Password, Hidden;
        /// A file that holds `cluster-secret`.
        cluster_secret_file: Option<PathBuf> = "", Optional(Path), Fixed;
        /// A file of ACL users, for the start, `ACL LOAD` and `ACL SAVE`.
        aclfile: Option<PathBuf> = "", Optional(Path), Fixed;
        /// How many refusals `ACL LOG` keeps.
        acllog_max_len: usize = "128", Number(0..), Live;
        /// Whether a new user may use every channel.
        acl_pubsub_default: bool = "resetchannels", Choice(&[("resetchannels", false), ("allchannels", true)]), Live;
        /// Who may run `DEBUG`; `local` means clients on loopback.
        enable_debug_command: Audience = "no", Audience::CHOICE, Fixed;
    }
    "TLS" {
        /// Whether the port speaks TLS, to clients and to the other processes alike.
        tls: bool = "no", Flag, Fixed;
        /// Redis's way to say `port N` and `tls yes`. It needs `port 0`, since a node has one port.
        tls_port: u16 = "0", Number(0..), Fixed;
        /// Whether a node without sentinels dials its primary with TLS. One with sentinels does if it has `tls`.
        tls_replication | "tls-cluster": bool = "no", Flag, Fixed;
        /// The node's certificate chain, in PEM. The three files are read again when they change.
        tls_cert_file: Option<PathBuf> = "", Optional(Path), Fixed;
        /// Its private key, in PEM.
        tls_key_file: Option<PathBuf> = "", Optional(Path), Fixed;
        /// The authorities that sign the certificates of clients and of the other processes.
        tls_ca_cert_file: Option<PathBuf> = "", Optional(Path), Fixed;
        /// Whether clients must show a certificate.
        tls_auth_clients: ClientAuth = "yes", CLIENT_AUTH, Fixed;
    }
    "Cluster" {
        /// The sentinels that give this node its role. Without them the node stands alone.
        sentinels: Vec<String> = "", AddressList, Fixed;
        /// Own hash slots and speak the Cluster protocol. Needs `sentinels`, or a `CLUSTER MEET`.
        cluster_enabled: bool = "no", Flag, Fixed;
        /// Refuse all keys while some slot has no owner.
        cluster_require_full_coverage: bool = "yes", Flag, Live;
        /// The address or host name at which others reach this node, if not the one it listens on.
        cluster_announce_ip | "replica-announce-ip" | "slave-announce-ip": Option<String> = "", Optional(Text), Fixed;
        /// The port at which others reach this node; 0 means `port`.
        cluster_announce_port | "replica-announce-port" | "slave-announce-port": u16 = "0", Number(0..), Fixed;
        /// The host name that clients are told beside the address.
        cluster_announce_hostname: Option<String> = "", Optional(Text), Fixed;
        /// The members of a shard are placed in different zones where possible.
        availability_zone | "zone": Option<String> = "", Optional(Text), Fixed;
    }
    "Replication" {
        /// Follow this Picket, Redis or Valkey server. Only for a node without sentinels.
        replicaof | "slaveof": Option<(String, u16)> = "", HostAndPort, Fixed;
        /// The user to log in as at the primary that `replicaof` names.
        masteruser | "primaryuser": Option<String> = "", Optional(Text), Live;
        /// The password for the primary. Also taken from `PICKET_MASTERAUTH`.
        masterauth | "primaryauth": Option<Secret> = "", Password, Live;
        /// Which writes wait until every in-sync replica has them. `claims` is all but blind overwrites.
        confirm_writes: ConfirmWrites = "claims", ConfirmWrites::CHOICE, Live;
        /// How long a primary goes on serving without word from its in-sync replicas.
        replica_max_lag_ms: Duration = "100", Millis(10), Live;
        /// Among equal replicas the lowest is promoted; 0 is never promoted and never waited for.
        replica_priority | "slave-priority": u32 = "100", Number(0..), Live;
        /// Whether a replica answers reads while its link is down.
        replica_serve_stale_data | "slave-serve-stale-data": bool = "yes", Flag, Live;
        /// How much recent log is kept in memory for replicas that reconnect.
        repl_backlog_size: usize = "16mb", Bytes(1), Live;
        /// Give up on a replication link that has been silent this long.
        repl_timeout: Duration = "60", Seconds(1), Live;
        /// Refuse writes with fewer healthy replicas than this.
        min_replicas_to_write | "min-slaves-to-write": usize = "0", Number(0..), Live;
        /// A replica is healthy if it has answered within this time.
        min_replicas_max_lag | "min-slaves-max-lag": Duration = "10", Seconds(0), Live;
    }
    "Persistence" {
        /// The folder that holds all of the node's state.
        dir: PathBuf = ".", Path, Fixed;
        /// Keep a log of every write, and replay it at start.
        appendonly: bool = "yes", Flag, Live;
        /// When the log is forced to the disk.
        appendfsync: AppendFsync = "everysec", AppendFsync::CHOICE, Live;
        /// Rewrite the log when it has grown by this much; 0 stops every automatic rewrite.
        auto_aof_rewrite_percentage: u64 = "100", Number(0..), Live;
        /// Do not rewrite a smaller log, unless it is slow to replay or the disk runs short.
        auto_aof_rewrite_min_size: usize = "64mb", Bytes(0), Live;
        /// Save a snapshot after so many seconds, given so many changes; and, with any rule, at shutdown.
        save: Vec<SaveRule> = "3600 1 300 100 60 10000", SaveRules, Live;
        /// Refuse writes while there are `save` rules, no log, and the last save has failed.
        stop_writes_on_bgsave_error: bool = "yes", Flag, Live;
        /// The name of the snapshot in `dir`.
        dbfilename: String = "dump.rdb", FileName, Fixed;
        /// The name of Redis's append-only file, to take it over.
        appendfilename: String = "appendonly.aof", FileName, Fixed;
        /// The name of Redis's append-only folder, to take it over.
        appenddirname: String = "appendonlydir", FileName, Fixed;
        /// How long a shutdown waits for a handover or for replicas.
        shutdown_timeout: Duration = "10", Seconds(0), Live;
    }
    "Data" {
        /// How many databases `SELECT` offers. A cluster has one, and 16 through a gateway.
        databases: usize = "16", Number(1..=65536), Fixed;
        /// Evict keys or refuse writes past this much memory; 0 is no limit.
        maxmemory: usize = "0", Bytes(0), Live;
        /// Which keys are evicted: `noeviction`, `allkeys-` or `volatile-` with `lru`, `lfu` or `random`, or `volatile-ttl`.
        maxmemory_policy: EvictionPolicy = "noeviction", Parsed("POLICY"), Live;
        /// Close the clients that hold the most when all hold more than this: a size, a percentage of `maxmemory`, `auto`, or 0 for never.
        maxmemory_clients: ClientsLimit = "auto", Parsed("BYTES|PERCENT%|auto"), Live;
        /// Under `maxmemory-clients auto`, a client whose socket has moved nothing for this long is stalled.
        client_stall_timeout: Duration = "60", Seconds(1), Live;
        /// Use no transparent huge pages. They make a large keyspace faster.
        disable_thp: bool = "no", Flag, Fixed;
        /// Move keys closer together when an eighth of memory lies free between them.
        activedefrag: bool = "yes", Flag, Live;
        /// How many keys are compared for each eviction.
        maxmemory_samples: usize = "5", Number(1..=64), Live;
        /// The higher it is, the more uses it takes to raise a key's LFU count.
        lfu_log_factor: u32 = "10", Number(0..), Live;
        /// An unused key's LFU count falls by one in this many minutes; 0 never lowers it.
        lfu_decay_time: u32 = "1", Number(0..), Live;
        /// Which keyspace events are published, in Redis's letters.
        notify_keyspace_events: EventFilter = "", Parsed("LETTERS"), Live;
        /// After this long a script makes other clients get `BUSY`, and can be killed.
        busy_reply_threshold | "lua-time-limit": Duration = "5000", Millis(0), Live;
        /// The most memory that scripts may hold, up to 1gb. It also bounds one script's reply, and the writes that it calls.
        lua_memory_limit: usize = "512mb", Bytes(MB), Live;
        /// How many keys `CLIENT TRACKING` remembers before it invalidates some to make room. 0 for no limit.
        tracking_table_max_keys: usize = "1000000", Number(0..), Live;
    }
    "Packing of small values" {
        /// The most fields of a packed hash.
        hash_max_listpack_entries | "hash-max-ziplist-entries": usize = "512", Number(0..), Live;
        /// The longest field or value of a packed hash.
        hash_max_listpack_value | "hash-max-ziplist-value": usize = "64", Bytes(0), Live;
        /// The most elements of a packed run of a list or, from -1 to -5, its size: 4 KB to 64 KB.
        list_max_listpack_size | "list-max-ziplist-size": i64 = "-2", Number(-0x8000_0000..=0x7FFF_FFFF), Live;
        /// The most members of a packed set of integers.
        set_max_intset_entries: usize = "512", Number(0..), Live;
        /// The most members of any other packed set.
        set_max_listpack_entries: usize = "128", Number(0..), Live;
        /// The longest member of a packed set.
        set_max_listpack_value: usize = "64", Bytes(0), Live;
        /// The most members of a packed sorted set.
        zset_max_listpack_entries | "zset-max-ziplist-entries": usize = "128", Number(0..), Live;
        /// The longest member of a packed sorted set.
        zset_max_listpack_value | "zset-max-ziplist-value": usize = "64", Bytes(0), Live;
        /// The most entries of a packed run of a stream; 0 is no limit.
        stream_node_max_entries: usize = "100", Number(0..), Live;
        /// The largest packed run of a stream; 0 is no limit.
        stream_node_max_bytes: usize = "4096", Bytes(0), Live;
        /// The largest HyperLogLog in sparse form.
        hll_sparse_max_bytes: usize = "3000", Bytes(0), Live;
    }
    "Monitoring" {
        /// Go on in the background once the node is ready. Set `logfile` too, or its log is lost.
        daemonize: bool = "no", Flag, Fixed;
        /// A file that holds the process id while the node runs.
        pidfile: Option<PathBuf> = "", Optional(Path), Fixed;
        /// How much is logged.
        loglevel: logging::Level = "notice", LOG_LEVELS, Live;
        /// The form of the log's lines.
        log_format: logging::Format = "text", LOG_FORMATS, Fixed;
        /// Log to this file instead of standard output.
        logfile: Option<PathBuf> = "", Optional(Path), Fixed;
        /// Commands that take more microseconds than this go in `SLOWLOG`; -1 turns it off.
        slowlog_log_slower_than | "commandlog-execution-slower-than": i64 = "10000", Number(-1..), Live;
        /// How many commands `SLOWLOG` keeps.
        slowlog_max_len | "commandlog-slow-execution-max-len": usize = "128", Number(0..), Live;
        /// Events that take at least this long go in `LATENCY`; 0 turns it off.
        latency_monitor_threshold: Duration = "0", Millis(0), Live;
    }
}

impl Settings {
    /// How many threads serve clients.
    pub fn worker_count(&self) -> usize {
        const MOST_BY_DEFAULT: usize = 8;
        match self.io_threads {
            0 => (std::thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, MOST_BY_DEFAULT),
            threads => threads,
        }
    }

    pub fn announced_port(&self) -> u16 {
        if self.cluster_announce_port == 0 { self.port } else { self.cluster_announce_port }
    }

    pub fn for_tls(&self) -> Tls {
        let cert = self.tls_cert_file.clone();
        let key = self.tls_key_file.clone();
        let ca_cert = self.tls_ca_cert_file.clone();
        let is_managed = self.cluster_enabled || !self.sentinels.is_empty();
        Tls {
            files: TlsFiles { cert, key, ca_cert },
            accepts: self.tls.then_some(self.tls_auth_clients),
            dials: self.tls_replication || self.tls && is_managed,
        }
    }

    /// The part that the engine acts on.
    pub fn for_engine(&self) -> engine::Settings {
        engine::Settings {
            maxmemory: self.maxmemory,
            maxmemory_policy: self.maxmemory_policy,
            maxmemory_samples: self.maxmemory_samples,
            lfu_log_factor: self.lfu_log_factor,
            lfu_decay_time: self.lfu_decay_time,
            notify_keyspace_events: self.notify_keyspace_events,
            proto_max_bulk_len: self.proto_max_bulk_len,
            busy_reply_threshold_ms: self.busy_reply_threshold.as_millis() as u64,
            requirepass: self.requirepass.as_ref().map_or("", Secret::expose).into(),
            slowlog_threshold_micros: self.slowlog_log_slower_than.try_into().unwrap_or(u64::MAX),
            slowlog_max_len: self.slowlog_max_len,
            latency_threshold_ms: self.latency_monitor_threshold.as_millis() as u64,
            acl_pubsub_default: self.acl_pubsub_default,
            acllog_max_len: self.acllog_max_len,
            lua_memory_limit: self.lua_memory_limit,
            pubsub_output_limit: self.client_output_buffer_limit.pubsub.hard,
            tracking_table_max_keys: self.tracking_table_max_keys,
            packing: Packing {
                hash_max_entries: self.hash_max_listpack_entries,
                hash_max_value: self.hash_max_listpack_value,
                set_max_intset_entries: self.set_max_intset_entries,
                set_max_entries: self.set_max_listpack_entries,
                set_max_value: self.set_max_listpack_value,
                zset_max_entries: self.zset_max_listpack_entries,
                zset_max_value: self.zset_max_listpack_value,
                list_max_size: self.list_max_listpack_size,
                stream_node_max_entries: self.stream_node_max_entries,
                stream_node_max_bytes: self.stream_node_max_bytes,
                hll_sparse_max_bytes: self.hll_sparse_max_bytes,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientsLimit {
    Auto,
    Bytes(usize),
    /// Of `maxmemory`.
    Percent(usize),
}

impl FromStr for ClientsLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "argument must be a memory or percent value, or auto";
        match text.strip_suffix('%').map(str::parse) {
            Some(Ok(percent @ ..=100)) => Ok(Self::Percent(percent)),
            Some(Ok(_)) => Err("percentage argument must be less or equal to 100"),
            Some(Err(_)) => Err(MALFORMED),
            None if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            None => Bytes(0).parse(text, None).map(Self::Bytes).map_err(|_| MALFORMED),
        }
    }
}

impl fmt::Display for ClientsLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Nobody,
    Loopback,
    Everyone,
}

impl Audience {
    const CHOICE: Choice<Self> = Choice(&[("no", Self::Nobody), ("local", Self::Loopback), ("yes", Self::Everyone)]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfirmWrites {
    None,
    Claims,
    All,
}

impl ConfirmWrites {
    const CHOICE: Choice<Self> = Choice(&[("claims", Self::Claims), ("all", Self::All), ("none", Self::None)]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendFsync {
    Always,
    EverySecond,
    No,
}

impl AppendFsync {
    const CHOICE: Choice<Self> = Choice(&[("always", Self::Always), ("everysec", Self::EverySecond), ("no", Self::No)]);
}

const CLIENT_AUTH: Choice<ClientAuth> =
    Choice(&[("yes", ClientAuth::Yes), ("optional", ClientAuth::Optional), ("no", ClientAuth::No)]);

const LOG_LEVELS: Choice<logging::Level> = {
    use logging::Level::*;
    Choice(&[("debug", Debug), ("verbose", Verbose), ("notice", Notice), ("warning", Warning), ("nothing", Nothing)])
};

/// `legacy` and `logfmt` are Valkey's two kinds of text.
const LOG_FORMATS: Choice<logging::Format> = {
    use logging::Format::*;
    Choice(&[("text", Text), ("json", Json), ("legacy", Text), ("logfmt", Text)])
};
