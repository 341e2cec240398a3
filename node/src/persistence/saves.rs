//! When `dump.rdb` is saved: on a command, by the `save` rules and at shutdown. One save runs at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::dump_file;
use crate::shard::{LocalShard, conditions};
use crate::snapshot::Snapshots;
use crate::system::clock::{self, Instant};
use crate::system::sync::{Condvar, Mutex};
use crate::system::timer;

const RULE_PERIOD: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub struct Saves {
    shard: Arc<LocalShard>,
    snapshots: Arc<Snapshots>,
    status: Mutex<Status>,
    ended: Condvar,
}

/// How saves have gone.
#[derive(Clone, Copy)]
pub struct Status {
    pub running_since: Option<Instant>,
    /// Of the last success, or else of the start.
    saved_at: Instant,
    pub saved_at_unix_ms: u64,
    pub saved_changes: u64,
    /// Set while the last save is one that failed.
    pub failed_at: Option<Instant>,
    pub last_took: Option<Duration>,
    pub count: u64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            running_since: None,
            saved_at: Instant::now(),
            saved_at_unix_ms: clock::unix_ms(),
            saved_changes: 0,
            failed_at: None,
            last_took: None,
            count: 0,
        }
    }
}

impl Saves {
    pub fn new(snapshots: Arc<Snapshots>) -> Self {
        Self { shard: snapshots.shard.clone(), snapshots, status: Mutex::default(), ended: Condvar::new() }
    }

    pub fn status(&self) -> Status {
        *self.status.lock()
    }

    pub fn is_running(&self) -> bool {
        self.status.lock().running_since.is_some()
    }

    /// Saves on another thread, whether or not the outcome is awaited. `None` if a save is running already.
    pub fn begin(self: &Arc<Self>) -> Option<impl Future<Output = io::Result<()>> + use<>> {
        let mut status = self.status.lock();
        if status.running_since.is_some() {
            return None;
        }
        status.running_since = Some(Instant::now());
        let saves = self.clone();
        Some(self.shard.off_thread(move |_| saves.run()))
    }

    /// Saves on this thread, after any save that is running.
    pub fn save_now(&self) -> io::Result<()> {
        let mut status = self.status.lock();
        self.ended.wait_while(&mut status, |status| status.running_since.is_some());
        status.running_since = Some(Instant::now());
        drop(status);
        self.run()
    }

    fn run(&self) -> io::Result<()> {
        let outcome = dump_file::save(&self.snapshots);
        let mut status = self.status.lock();
        status.last_took = status.running_since.take().map(|began| began.elapsed());
        status.count += 1;
        status.failed_at = outcome.is_err().then(Instant::now);
        self.shard.conditions.set_save_failed(outcome.is_err());
        match &outcome {
            Ok(cut) => {
                (status.saved_at, status.saved_at_unix_ms) = (Instant::now(), clock::unix_ms());
                status.saved_changes = cut.changes;
            }
            Err(error) => tracing::error!("cannot save {:?}: {error}", dump_file::path(&self.shard.config.get())),
        }
        self.ended.notify_all();
        outcome.map(drop)
    }

    /// Call it once the data is loaded.
    pub async fn follow_rules(self: Arc<Self>) {
        loop {
            timer::sleep(RULE_PERIOD).await;
            let settings = self.shard.config.get();
            let status = *self.status.lock();
            let ripe = settings.save.iter().filter(|rule| status.saved_at.elapsed() >= rule.after);
            // While writes are refused no more changes come, so no rule would ever bring the save that lets them in again.
            let at_once = conditions::cannot_save(&self.shard, &settings).then_some(0);
            if let Some(enough) = at_once.or_else(|| ripe.map(|rule| rule.changes).min())
                && status.failed_at.is_none_or(|failed_at| failed_at.elapsed() >= RETRY_PAUSE)
                && self.shard.has_all_data()
                && self.shard.batch(|engine| engine.change_count()).await.0 - status.saved_changes >= enough
            {
                self.begin();
            }
        }
    }
}
