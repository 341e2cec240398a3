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
const TOO_FEW_REPLICAS: Error = Error::new("NOREPLICAS Not enough good replicas to write.");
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
    is_stale: bool,
    has_disk_fault: bool,
    cannot_save: bool,
    lacks_replicas: bool,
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
        is_stale: !settings.replica_serve_stale_data
            && engine.role() == Role::Replica
            && !node.replication.is_link_up(),
        has_disk_fault: node.log.writer.is_faulty(),
        cannot_save: settings.stop_writes_on_bgsave_error
            && !settings.appendonly
            && !settings.save.is_empty()
            && node.snapshots.saves.has_failed(),
        lacks_replicas: good_replicas(node, settings).is_some_and(|good| good < settings.min_replicas_to_write),
    };
    if std::mem::replace(troubles, now) != now {
        let disk_fault =
            || format!("MISCONF Errors writing to the AOF file: {}", node.log.disk_fault().unwrap_or_default());
        engine.change_conditions(|conditions| {
            conditions.data_refusal = now.is_loading.then_some(LOADING).or(now.is_stale.then_some(STALE));
            conditions.write_refusal = now
                .has_disk_fault
                .then(|| disk_fault().into())
                .or(now.cannot_save.then_some(SAVE_FAILED))
                .or(now.lacks_replicas.then_some(TOO_FEW_REPLICAS));
        });
    }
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
