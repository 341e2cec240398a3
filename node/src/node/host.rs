//! The node as its engine sees it.

use std::io;
use std::sync::{Arc, Weak};

use picket_engine::clients::acl::Anonymous;
use picket_engine::{Engine, Garbage, Host, LogLevel};
use picket_protocol::resp::MemoryBudget;

use super::Node;
use crate::shard::LocalShard;
use crate::system::freeing::Freeing;
use crate::system::memory::Memory;
use crate::system::{clock, fs};

pub struct EngineHost {
    pub(super) node: Weak<Node>,
    pub(super) memory: Arc<Memory>,
    pub(super) freeing: Arc<Freeing>,
}

impl EngineHost {
    pub fn node(&self) -> Arc<Node> {
        self.node.upgrade().expect("a node outlives its engine's calls")
    }

    fn shard(&self) -> Arc<LocalShard> {
        self.node().shard.clone()
    }
}

impl Host for EngineHost {
    fn used_memory(&self) -> usize {
        self.memory.counted(|| self.shard().uncounted_buffers())
    }

    fn is_near_cgroup_limit(&self) -> bool {
        self.memory.is_full(|| self.shard().uncounted_buffers())
    }

    fn spare_memory(&self) -> isize {
        self.memory.spare(|| self.shard().uncounted_buffers())
    }

    fn memory_budget(&self) -> Option<Arc<dyn MemoryBudget>> {
        Some(self.memory.clone())
    }

    fn free_later(&self, garbage: Garbage) {
        self.freeing.add(garbage);
    }

    fn is_freeing(&self) -> bool {
        self.freeing.pending() > 0
    }

    fn free_piece(&self) -> bool {
        self.freeing.free_piece()
    }

    fn micros(&self) -> u64 {
        clock::uptime().as_micros() as u64
    }

    fn script_is_slow(&self, engine: &mut Engine) {
        let shard = self.shard();
        shard.slow_script.attend(engine, &shard.runtimes.workers);
    }

    fn slow_script_has_ended(&self) {
        self.shard().slow_script.end();
    }

    fn has_replicas(&self) -> bool {
        self.shard().log.is_shared()
    }

    fn log(&self, level: LogLevel, text: &str) {
        match level {
            LogLevel::Debug => tracing::trace!("script: {text}"),
            LogLevel::Verbose => tracing::debug!("script: {text}"),
            LogLevel::Notice => tracing::info!("script: {text}"),
            LogLevel::Warning => tracing::warn!("script: {text}"),
        }
    }

    fn users_have_changed(&self, access: Anonymous) {
        // The engine has users before it has a node. They are told again when the node loads its own.
        if let Some(node) = self.node.upgrade() {
            node.shard.set_anonymous_access(access);
        }
    }

    fn read_acl_file(&self) -> Option<io::Result<Vec<u8>>> {
        self.shard().config.get().aclfile.as_ref().map(fs::read)
    }

    fn write_acl_file(&self, text: &[u8]) -> Option<io::Result<()>> {
        let config = &self.shard().config;
        config.get().aclfile.as_ref().map(|path| config.acl_file.replace(path, text))
    }
}
