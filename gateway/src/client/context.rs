//! What all clients share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use picket_protocol::gateway::GatewayReport;
use picket_protocol::topology::Address;
use picket_runtime::server::Traffic;
use tokio::time::Instant;

use super::handle::{Ending, Handles};
use super::kinds::Commands;
use super::scripts::Scripts;
use crate::settings::Settings;
use crate::shards::{Directory, Logins};

pub struct Gateway {
    pub settings: Settings,
    pub directory: Arc<Directory>,
    pub logins: Logins,
    pub traffic: Arc<Traffic>,
    /// The bytes that clients' buffers take, roughly.
    pub client_memory: AtomicUsize,
    pub(super) commands: Commands,
    pub(super) scripts: Scripts,
    pub(super) handles: Handles,
    pub(super) started_at: Instant,
    is_draining: AtomicBool,
}

impl Gateway {
    pub fn new(settings: Settings) -> Self {
        let directory = Arc::new(Directory::new(settings.name.is_none(), settings.shard_timeout));
        Self {
            settings,
            logins: Logins::new(directory.clone()),
            directory,
            traffic: Arc::default(),
            client_memory: AtomicUsize::new(0),
            commands: Commands::new(),
            scripts: Scripts::default(),
            handles: Handles::default(),
            started_at: Instant::now(),
            is_draining: AtomicBool::new(false),
        }
    }

    pub fn client_count(&self) -> usize {
        self.handles.count()
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Has each client closed as soon as it has the replies to all that it has sent.
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.handles.all().iter().for_each(|handle| handle.end(Ending::Drain));
    }

    pub fn report(&self) -> GatewayReport {
        GatewayReport {
            address: Address::new(self.settings.bind.to_string(), self.settings.port),
            clients: self.client_count() as u64,
            requests_per_second: self.traffic.rates().requests as u64,
            failed_requests: self.directory.counters.failed_requests.load(Relaxed),
            is_draining: self.is_draining(),
        }
    }
}
