//! When `dump.rdb` is saved: on a command, by the `save` rules and at shutdown. One save runs at a time.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use picket_engine::Engine;

use super::dump_file;
use crate::info::Fields;
use crate::node::Node;
use crate::shutdown::Options;
use crate::{clock, conditions};

const RULE_PERIOD: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Saves {
    status: Mutex<Status>,
    ended: Condvar,
}

#[derive(Clone, Copy)]
struct Status {
    running_since: Option<Instant>,
    /// Of the last success, or else of the start.
    saved_at: Instant,
    saved_at_unix_ms: u64,
    saved_changes: u64,
    /// Set while the last save is one that failed.
    failed_at: Option<Instant>,
    last_took: Option<Duration>,
    count: u64,
}

impl Default for Status {
    fn default() -> Self {
        let (running_since, failed_at, last_took) = Default::default();
        let (saved_at, saved_at_unix_ms) = (Instant::now(), clock::unix_ms());
        Self { running_since, saved_at, saved_at_unix_ms, saved_changes: 0, failed_at, last_took, count: 0 }
    }
}

impl Saves {
    pub fn last_success_unix_ms(&self) -> u64 {
        self.status.lock().saved_at_unix_ms
    }

    pub fn is_running(&self) -> bool {
        self.status.lock().running_since.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.status.lock().failed_at.is_some()
    }
}

/// Saves on another thread, whether or not the outcome is awaited. `None` if a save is running already.
pub fn begin(node: &Arc<Node>) -> Option<impl Future<Output = io::Result<()>> + use<>> {
    let mut status = node.snapshots.saves.status.lock();
    if status.running_since.is_some() {
        return None;
    }
    status.running_since = Some(Instant::now());
    Some(node.off_thread(run))
}

/// Saves if the options or the rules ask for it, after any save that is running.
pub fn at_shutdown(node: &Node, options: Options) -> io::Result<()> {
    if !options.save.unwrap_or_else(|| !node.config.get().save.is_empty()) || !node.has_all_data() {
        return Ok(());
    }
    let Saves { status, ended } = &node.snapshots.saves;
    let mut status = status.lock();
    ended.wait_while(&mut status, |status| status.running_since.is_some());
    status.running_since = Some(Instant::now());
    drop(status);
    // Nothing is lost with the snapshot when the log has it all.
    let is_optional = options.force || options.save.is_none() && node.log.writer.is_persistent();
    run(node).or_else(|error| if is_optional { Ok(()) } else { Err(error) })
}

fn run(node: &Node) -> io::Result<()> {
    let outcome = dump_file::save(node);
    let Saves { status, ended } = &node.snapshots.saves;
    let mut status = status.lock();
    status.last_took = status.running_since.take().map(|began| began.elapsed());
    status.count += 1;
    status.failed_at = outcome.is_err().then(Instant::now);
    match &outcome {
        Ok(cut) => {
            (status.saved_at, status.saved_at_unix_ms) = (Instant::now(), clock::unix_ms());
            status.saved_changes = cut.changes;
        }
        Err(error) => tracing::error!("cannot save {:?}: {error}", dump_file::path(&node.config.get())),
    }
    ended.notify_all();
    outcome.map(drop)
}

/// Call it once the data is loaded.
pub async fn follow_rules(node: Arc<Node>) {
    loop {
        tokio::time::sleep(RULE_PERIOD).await;
        let (settings, status) = (node.config.get(), *node.snapshots.saves.status.lock());
        let ripe = settings.save.iter().filter(|rule| status.saved_at.elapsed() >= rule.after);
        // While writes are refused no more changes come, so no rule would ever bring the save that lets them in again.
        let at_once = conditions::cannot_save(&node, &settings).then_some(0);
        if let Some(enough) = at_once.or_else(|| ripe.map(|rule| rule.changes).min())
            && status.failed_at.is_none_or(|failed_at| failed_at.elapsed() >= RETRY_PAUSE)
            && node.has_all_data()
            && node.batch(|engine| engine.change_count()).await.0 - status.saved_changes >= enough
        {
            begin(&node);
        }
    }
}

pub fn info(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let status = *node.snapshots.saves.status.lock();
    let seconds = |duration: Option<Duration>| duration.map_or(-1, |duration| duration.as_secs() as i64);
    fields
        .add("rdb_changes_since_last_save", engine.change_count() - status.saved_changes)
        .flag("rdb_bgsave_in_progress", status.running_since.is_some())
        .add("rdb_last_save_time", status.saved_at_unix_ms / 1000)
        .add("rdb_last_bgsave_status", if status.failed_at.is_some() { "err" } else { "ok" })
        .add("rdb_last_bgsave_time_sec", seconds(status.last_took))
        .add("rdb_current_bgsave_time_sec", seconds(status.running_since.map(|began| began.elapsed())))
        .add("rdb_saves", status.count);
}
