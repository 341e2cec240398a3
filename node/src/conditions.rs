//! What makes the node refuse data commands or writes for a while. It is checked afresh as each batch begins, so that
//! no command slips in between a fault, or a `CONFIG SET`, and its effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use picket_engine::command::Error;
use picket_engine::{Engine, Role};
use tokio::sync::watch;

use crate::config::{AppendFsync, Config, ConfirmWrites, Settings};
use crate::gate::Policy;
use crate::log::fanout::Limits;
use crate::log::marks::Mark;
use crate::{Node, clock};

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
    /// Taken only under the engine's lock.
    enforced: Mutex<Enforced>,
}

struct Enforced {
    changes: watch::Receiver<Arc<Settings>>,
    settings: Arc<Settings>,
    troubles: Troubles,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Troubles {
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
        let enforced = Enforced { changes, settings: config.get(), troubles: Troubles::default() };
        Self { loaders: AtomicUsize::new(0), enforced: Mutex::new(enforced) }
    }

    pub fn begin_loading(&self) -> Loading<'_> {
        self.loaders.fetch_add(1, SeqCst);
        Loading(self)
    }

    pub fn is_loading(&self) -> bool {
        self.loaders.load(SeqCst) > 0
    }
}

#[inline]
pub fn enforce(node: &Node, engine: &mut Engine) {
    let Enforced { changes, settings, troubles } = &mut *node.conditions.enforced.lock();
    if changes.has_changed().unwrap_or(false) {
        *settings = changes.borrow_and_update().clone();
        tune(node, settings);
    }
    let now = Troubles {
        is_loading: node.conditions.is_loading(),
        is_incomplete: !node.replication.is_whole(),
        is_stale: !settings.replica_serve_stale_data
            && engine.role() == Role::Replica
            && !node.replication.is_link_up(),
        is_disk_hung: node.health.is_disk_hung(),
        has_disk_fault: node.log.writer.is_faulty(),
        cannot_save: cannot_save(node, settings),
        lacks_replicas: lacks_replicas(node, settings),
        outruns_rewrite: node.keeper.pace.is_exceeded(node.log.end()) && engine.role() == Role::Primary,
    };
    if std::mem::replace(troubles, now) != now {
        engine.change_conditions(|conditions| {
            conditions.data_refusal = now.data_refusal();
            conditions.write_refusal = now.write_refusal(node);
            conditions.admits_deletions = now.admits_deletions(node);
            conditions.awaits_rewrite = now.outruns_rewrite;
        });
    }
}

impl Troubles {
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
    fn admits_deletions(self, node: &Node) -> bool {
        !self.lacks_replicas && (!self.has_disk_fault || node.log.writer.lacks_space())
    }

    fn write_refusal(self, node: &Node) -> Option<Error> {
        if self.has_disk_fault {
            let fault = node.log.disk_fault().unwrap_or_default();
            return Some(format!("MISCONF Errors writing to the AOF file: {fault}").into());
        }
        self.cannot_save.then_some(SAVE_FAILED).or(self.lacks_replicas.then_some(TOO_FEW_REPLICAS))
    }
}

pub fn cannot_save(node: &Node, settings: &Settings) -> bool {
    let relies_on_saves = !settings.appendonly && !settings.save.is_empty();
    settings.stop_writes_on_bgsave_error && relies_on_saves && node.snapshots.saves.has_failed()
}

pub fn lacks_replicas(node: &Node, settings: &Settings) -> bool {
    good_replicas(node, settings).is_some_and(|good| good < settings.min_replicas_to_write)
}

/// How many replicas count toward `min-replicas-to-write`, if that is in use.
pub fn good_replicas(node: &Node, settings: &Settings) -> Option<usize> {
    (settings.min_replicas_to_write > 0 && !settings.min_replicas_max_lag.is_zero()).then(|| {
        let oldest = clock::uptime().saturating_sub(settings.min_replicas_max_lag);
        node.log.fanout.count_live(|replica| replica.acked_at >= oldest)
    })
}

fn tune(node: &Node, settings: &Settings) {
    node.gate.set_policy(Policy {
        confirms_claims: settings.confirm_writes != ConfirmWrites::None,
        confirms_all: settings.confirm_writes == ConfirmWrites::All,
        syncs_always: settings.appendfsync == AppendFsync::Always,
    });
    let retained = settings.repl_backlog_size as u64;
    let lag = match settings.client_output_buffer_limit.replica.hard {
        0 => Mark::UNBOUNDED,
        limit => retained.max(limit as u64),
    };
    node.log.fanout.set_limits(Limits { retained, lag });
    node.keeper.poke();
}
