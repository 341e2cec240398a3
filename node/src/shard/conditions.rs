//! What makes the node refuse data commands or writes for a while. It is checked afresh as each batch begins, so that
//! no command slips in between a fault, or a `CONFIG SET`, and its effect.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use picket_engine::command::Error;
use picket_engine::{Engine, Role};
use tokio::sync::watch;

use super::LocalShard;
use crate::config::{Config, Settings};
use crate::fanout::Limits;
use crate::log::marks::Mark;
use crate::system::clock;
use crate::system::sync::Mutex;

pub const LOADING: Error = Error::new("LOADING Redis is loading the dataset in memory");
const STALE: Error = Error::new("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");
const INCOMPLETE: Error = Error::new("MASTERDOWN This copy is incomplete, and waits for a full sync.");
const TOO_FEW_REPLICAS: Error = Error::new("NOREPLICAS Not enough good replicas to write.");
pub const DISK_HUNG: &str = "MISCONF The disk that holds the log does not answer.";
const SAVE_FAILED: Error = Error::new(
    "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. Writes are \
     refused until a save succeeds, as stop-writes-on-bgsave-error asks. The node's log has the cause.",
);

pub struct Conditions {
    loaders: AtomicUsize,
    is_whole: AtomicBool,
    is_link_up: AtomicBool,
    is_disk_hung: AtomicBool,
    has_save_failed: AtomicBool,
    /// Taken only under the engine's lock.
    enforced: Mutex<Enforced>,
}

struct Enforced {
    changes: watch::Receiver<Arc<Settings>>,
    settings: Arc<Settings>,
    faults: Faults,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Faults {
    is_loading: bool,
    is_incomplete: bool,
    is_stale: bool,
    is_disk_hung: bool,
    has_disk_fault: bool,
    cannot_save: bool,
    lacks_replicas: bool,
    outruns_rewrite: bool,
}

/// Data commands are answered with `LOADING` until it is dropped.
pub struct Loading<'a>(&'a Conditions);

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.0.loaders.fetch_sub(1, SeqCst);
    }
}

impl Conditions {
    pub fn new(config: &Config) -> Self {
        let mut changes = config.subscribe();
        changes.mark_changed();
        let enforced = Enforced { changes, settings: config.get(), faults: Faults::default() };
        Self {
            loaders: AtomicUsize::new(0),
            is_whole: AtomicBool::new(true),
            is_link_up: AtomicBool::new(false),
            is_disk_hung: AtomicBool::new(false),
            has_save_failed: AtomicBool::new(false),
            enforced: Mutex::new(enforced),
        }
    }

    pub fn begin_loading(&self) -> Loading<'_> {
        self.loaders.fetch_add(1, SeqCst);
        Loading(self)
    }

    pub fn is_loading(&self) -> bool {
        self.loaders.load(SeqCst) > 0
    }

    /// False while the node lacks data that it once had, because a full sync is unfinished or a record was unusable.
    pub fn is_whole(&self) -> bool {
        self.is_whole.load(SeqCst)
    }

    /// Returns what it was.
    pub fn set_whole(&self, is_whole: bool) -> bool {
        self.is_whole.swap(is_whole, SeqCst)
    }

    /// Whether a replica is following its primary.
    pub fn set_link_up(&self, is_up: bool) {
        self.is_link_up.store(is_up, SeqCst);
    }

    /// As of the watchdog's last round.
    pub fn is_disk_hung(&self) -> bool {
        self.is_disk_hung.load(SeqCst)
    }

    /// Returns what it was.
    pub fn set_disk_hung(&self, is_hung: bool) -> bool {
        self.is_disk_hung.swap(is_hung, SeqCst)
    }

    pub fn set_save_failed(&self, has_failed: bool) {
        self.has_save_failed.store(has_failed, SeqCst);
    }
}

#[inline]
pub fn enforce(shard: &LocalShard, engine: &mut Engine) {
    let Enforced { changes, settings, faults } = &mut *shard.conditions.enforced.lock();
    if changes.has_changed().unwrap_or(false) {
        *settings = changes.borrow_and_update().clone();
        tune(shard, settings);
    }
    let now = Faults {
        is_loading: shard.conditions.is_loading(),
        is_incomplete: !shard.conditions.is_whole(),
        is_stale: !settings.replica_serve_stale_data
            && engine.role() == Role::Replica
            && !shard.conditions.is_link_up.load(SeqCst),
        is_disk_hung: shard.conditions.is_disk_hung(),
        has_disk_fault: shard.log.writer.is_faulty(),
        cannot_save: cannot_save(shard, settings),
        lacks_replicas: lacks_replicas(shard, settings),
        outruns_rewrite: shard.log.pace.is_exceeded(shard.log.end()) && engine.role() == Role::Primary,
    };
    if std::mem::replace(faults, now) != now {
        engine.change_conditions(|conditions| {
            conditions.data_refusal = now.data_refusal();
            conditions.write_refusal = now.write_refusal(shard);
            conditions.admits_deletions = now.admits_deletions(shard);
            conditions.awaits_rewrite = now.outruns_rewrite;
        });
    }
}

impl Faults {
    fn data_refusal(self) -> Option<Error> {
        let refusals = [
            (self.is_loading, LOADING),
            (self.is_incomplete, INCOMPLETE),
            (self.is_stale, STALE),
            (self.is_disk_hung, Error::new(DISK_HUNG)),
        ];
        refusals.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
    }

    /// Less data is what lets a rewrite or a save fit again.
    fn admits_deletions(self, shard: &LocalShard) -> bool {
        !self.lacks_replicas && (!self.has_disk_fault || shard.log.writer.lacks_space())
    }

    fn write_refusal(self, shard: &LocalShard) -> Option<Error> {
        if self.has_disk_fault {
            let fault = shard.log.disk_fault().unwrap_or_default();
            return Some(format!("MISCONF Errors writing to the AOF file: {fault}").into());
        }
        self.cannot_save.then_some(SAVE_FAILED).or(self.lacks_replicas.then_some(TOO_FEW_REPLICAS))
    }
}

pub fn cannot_save(shard: &LocalShard, settings: &Settings) -> bool {
    let relies_on_saves = !settings.appendonly && !settings.save.is_empty();
    settings.stop_writes_on_bgsave_error && relies_on_saves && shard.conditions.has_save_failed.load(SeqCst)
}

pub fn lacks_replicas(shard: &LocalShard, settings: &Settings) -> bool {
    good_replicas(shard, settings).is_some_and(|good| good < settings.min_replicas_to_write)
}

/// How many replicas count toward `min-replicas-to-write`, if that is in use.
pub fn good_replicas(shard: &LocalShard, settings: &Settings) -> Option<usize> {
    (settings.min_replicas_to_write > 0 && !settings.min_replicas_max_lag.is_zero()).then(|| {
        let oldest = clock::uptime().saturating_sub(settings.min_replicas_max_lag);
        shard.fanout.count_live(|replica| replica.acked_at >= oldest)
    })
}

fn tune(shard: &LocalShard, settings: &Settings) {
    shard.gate.set_policy(settings.confirm_writes, settings.appendfsync);
    let retained = settings.repl_backlog_size as u64;
    let lag = match settings.client_output_buffer_limit.replica.hard {
        0 => Mark::UNBOUNDED,
        limit => retained.max(limit as u64),
    };
    shard.fanout.set_limits(Limits { retained, lag });
}
