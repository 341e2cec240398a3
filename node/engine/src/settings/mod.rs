//! The settings that the engine acts on. The node reads them from its configuration.

mod eviction_policy;

pub use eviction_policy::{EvictionPolicy, UnknownPolicy};

pub use crate::event::EventFilter;

#[derive(Clone, Debug)]
pub struct Settings {
    /// In bytes; zero for no limit.
    pub maxmemory: usize,
    pub maxmemory_policy: EvictionPolicy,
    pub maxmemory_samples: usize,
    pub lfu_log_factor: u32,
    /// In minutes.
    pub lfu_decay_time: u32,
    pub notify_keyspace_events: EventFilter,
    /// Also the longest string that a command may build.
    pub proto_max_bulk_len: usize,
    pub busy_reply_threshold_ms: u64,
    /// Empty for none.
    pub requirepass: Vec<u8>,
    /// `u64::MAX` for no slow log.
    pub slowlog_threshold_micros: u64,
    pub slowlog_max_len: usize,
    /// Zero to record no latency events.
    pub latency_threshold_ms: u64,
    /// Whether a new user may use every channel.
    pub acl_pubsub_default: bool,
    pub acllog_max_len: usize,
    pub lua_memory_limit: usize,
    /// How many bytes of messages may wait for a client's connection. Zero for no limit, here and below.
    pub pubsub_output_limit: usize,
    pub tracking_table_max_keys: usize,
    pub packing: Packing,
}

/// Up to which size a collection stays packed.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub hash_max_entries: usize,
    pub hash_max_value: usize,
    pub set_max_intset_entries: usize,
    pub set_max_entries: usize,
    pub set_max_value: usize,
    pub zset_max_entries: usize,
    pub zset_max_value: usize,
    /// Entries if positive; else -1 for 4 KB, -2 for 8 KB and so on.
    pub list_max_size: i64,
    pub stream_node_max_entries: usize,
    pub stream_node_max_bytes: usize,
    pub hll_sparse_max_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            maxmemory: 0,
            maxmemory_policy: EvictionPolicy::NoEviction,
            maxmemory_samples: 5,
            lfu_log_factor: 10,
            lfu_decay_time: 1,
            notify_keyspace_events: EventFilter::default(),
            proto_max_bulk_len: 512 << 20,
            busy_reply_threshold_ms: 5000,
            requirepass: Vec::new(),
            slowlog_threshold_micros: 10_000,
            slowlog_max_len: 128,
            latency_threshold_ms: 0,
            acl_pubsub_default: false,
            acllog_max_len: 128,
            lua_memory_limit: 512 << 20,
            pubsub_output_limit: 32 << 20,
            tracking_table_max_keys: 1_000_000,
            packing: Packing::default(),
        }
    }
}

impl Default for Packing {
    fn default() -> Self {
        Self {
            hash_max_entries: 512,
            hash_max_value: 64,
            set_max_intset_entries: 512,
            set_max_entries: 128,
            set_max_value: 64,
            zset_max_entries: 128,
            zset_max_value: 64,
            list_max_size: -2,
            stream_node_max_entries: 100,
            stream_node_max_bytes: 4096,
            hll_sparse_max_bytes: 3000,
        }
    }
}
