//! The thread that rewrites the log, and switches it on and off as `appendonly` says.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::saves::Saves;
use super::schedule::{Peak, Situation};
use crate::config::Settings;
use crate::log::pace::Budget;
use crate::log::store::{Files, LEAST_SPARE};
use crate::shard::LocalShard;
use crate::snapshot::{Snapshots, forecast};
use crate::system::clock::Instant;
use crate::system::durable::WriteBehind;
use crate::system::fs::File;
use crate::system::sync::{Condvar, Mutex};
use crate::system::thread;

const TICK: Duration = Duration::from_millis(100);
/// While nothing is logged, the files and the free space are looked at once in so many ticks.
const IDLE_TICKS: usize = 10;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// What a rewrite leaves free while writes are refused anyway: enough for the manifest.
const SPARED_IN_NEED: u64 = 256 << 10;
/// A rewrite at shutdown is given as long as the replay that it spares, or this long.
const LEAST_SHUTDOWN_ALLOWANCE: Duration = Duration::from_secs(5);

/// How rewrites have gone.
#[derive(Clone, Copy, Default)]
pub struct Rewrites {
    pub is_requested: bool,
    pub running_since: Option<Instant>,
    pub count: u64,
    pub last_took: Option<Duration>,
    /// Since the last one that succeeded.
    pub failures: u32,
    retry_at: Option<Instant>,
}

pub struct Rewriter {
    pub shard: Arc<LocalShard>,
    pub snapshots: Arc<Snapshots>,
    saves: Arc<Saves>,
    rewrites: Mutex<Rewrites>,
    wakeup: Condvar,
    peak: Mutex<Peak>,
    shortfall: AtomicU64,
}

impl Rewriter {
    pub fn new(snapshots: Arc<Snapshots>, saves: Arc<Saves>) -> Self {
        Self {
            shard: snapshots.shard.clone(),
            snapshots,
            saves,
            rewrites: Mutex::default(),
            wakeup: Condvar::new(),
            peak: Mutex::default(),
            shortfall: AtomicU64::new(0),
        }
    }

    /// Call it once the data is loaded.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let rewriter = self.clone();
        self.shard.runtimes.control.spawn(async move {
            let mut settings = rewriter.shard.config.subscribe();
            while settings.changed().await.is_ok() {
                rewriter.wakeup.notify_one();
            }
        });
        let rewriter = self.clone();
        thread::Builder::new().name("log-rewriter".into()).spawn(move || rewriter.keep_files()).map(drop)
    }

    pub fn rewrites(&self) -> Rewrites {
        *self.rewrites.lock()
    }

    /// How many bytes the disk lacks for a snapshot.
    pub fn shortfall(&self) -> u64 {
        self.shortfall.load(Relaxed)
    }

    /// Returns false if a rewrite is already under way.
    pub fn request_rewrite(&self) -> bool {
        let mut rewrites = self.rewrites.lock();
        let is_idle = !rewrites.is_requested && rewrites.running_since.is_none();
        rewrites.is_requested |= is_idle;
        self.wakeup.notify_one();
        is_idle
    }

    fn keep_files(&self) {
        let LocalShard { log, store, .. } = &*self.shard;
        loop {
            let log_end = log.end();
            let settings = self.shard.config.get();
            log.writer.set_headroom(store.headroom());
            log.writer.retry_reserve();
            self.watch_space();
            self.observe_data();
            // Nobody waits for a rewrite that keeps failing.
            log.pace.set(self.budget().filter(|_| self.rewrites().failures == 0), 0);
            if self.is_rewrite_due(&self.shard.config.get()) {
                let mut files = store.files();
                // A full sync may have held the files until now, and written new ones.
                if self.is_rewrite_due(&self.shard.config.get()) {
                    let _ = self.rewrite(&mut files);
                }
            }
            if !self.shard.config.get().appendonly && (log.writer.is_attached() || log.writer.is_broken()) {
                let _files = store.files();
                log.flush();
                let _ = log.writer.sync();
                store.abandon();
                self.shard.with_lock(|_, locked| log.stop_recording(locked));
            }
            for _ in 0..IDLE_TICKS {
                self.wakeup.wait_for(&mut self.rewrites.lock(), TICK);
                let rewrites = self.rewrites();
                let has_work = rewrites.is_requested || rewrites.failures > 0 || log.writer.is_faulty();
                if has_work || log.end() != log_end || !Arc::ptr_eq(&settings, &self.shard.config.get()) {
                    break;
                }
            }
        }
    }

    /// Warns as soon as a snapshot no longer fits, which is long before the disk is full.
    fn watch_space(&self) {
        // These hold space that they will give back.
        if self.saves.is_running() || !self.shard.has_all_data() {
            return;
        }
        let settings = self.shard.config.get();
        let uses_disk = settings.appendonly || !settings.save.is_empty();
        let shortage = if uses_disk {
            forecast::check_room(&self.snapshots, self.shard.store.space_to_spare()).err()
        } else {
            None
        };
        let shortfall = shortage.map_or(0, |shortage| shortage.needed - shortage.available);
        match (self.shortfall.swap(shortfall, Relaxed), shortage) {
            (0, Some(shortage)) => tracing::warn!("{:?} has too little room for a snapshot: {shortage}", settings.dir),
            (1.., None) => tracing::info!("there is room for a snapshot again"),
            _ => {}
        }
    }

    fn observe_data(&self) {
        let snapshot = forecast::refresh(&self.snapshots);
        self.peak.lock().observe(self.shard.store.base_offset(), snapshot, self.shard.key_count.load(Relaxed));
    }

    /// Call it now and then during a load from the base at `base_offset`, whose tail may delete much of the data.
    pub(super) fn observe_load(&self, base_offset: u64) {
        let keys = self.shard.with_engine(|engine| engine.keyspace.stored_keys() as u64);
        let snapshot = forecast::refresh(&self.snapshots);
        self.peak.lock().observe(base_offset, snapshot, keys);
    }

    /// `None` if slowing the writers would not help a rewrite to free any space.
    fn budget(&self) -> Option<Budget> {
        if !self.shard.log.writer.is_persistent() {
            return None;
        }
        let log_end = self.shard.log.end();
        let slack = self.situation(&self.shard.config.get()).slack_for_rewrite()?;
        Some(Budget { log_end, slack, snapshot: self.snapshots.forecast.cost().bytes })
    }

    fn situation(&self, settings: &Settings) -> Situation {
        let peak = *self.peak.lock();
        Situation::of(&self.snapshots, settings, peak)
    }

    fn is_rewrite_due(&self, settings: &Settings) -> bool {
        let rewrites = self.rewrites();
        let is_needed = settings.appendonly
            && (!self.shard.log.writer.is_persistent() || self.situation(settings).calls_for_rewrite());
        let may_retry = rewrites.retry_at.is_none_or(|at| at <= Instant::now());
        // Part of the data must never replace files that hold all of it.
        self.shard.conditions.is_whole() && (rewrites.is_requested || is_needed && may_retry)
    }

    /// Before a shutdown: if `appendonly` was just switched on, the old files must not be what the next start finds.
    pub fn finish_switching_on(&self) -> io::Result<()> {
        let writer = &self.shard.log.writer;
        let is_due = || {
            self.shard.config.get().appendonly
                && !writer.is_persistent()
                && !writer.is_broken()
                && self.shard.has_all_data()
        };
        if !is_due() {
            return Ok(());
        }
        // This waits for a rewrite that is running.
        let mut files = self.shard.store.files();
        if is_due() { self.rewrite(&mut files) } else { Ok(()) }
    }

    /// Before a shutdown: rewrites the log if that spares the next start much more time than it takes.
    ///
    /// The log is complete without it, so it never waits for another snapshot, and its failure stops nothing.
    pub fn shorten_next_start(&self) {
        let writer = &self.shard.log.writer;
        let gain = || {
            if !writer.is_persistent() || writer.is_faulty() || !self.shard.has_all_data() {
                return None;
            }
            self.observe_data();
            let keys = self.shard.with_engine(|engine| engine.keyspace.stored_keys() as u64);
            self.situation(&self.shard.config.get()).gain_at_shutdown(keys)
        };
        let Some(allowance) = gain().map(|gain| gain.max(LEAST_SHUTDOWN_ALLOWANCE)) else { return };
        let deadline = Instant::now() + allowance;
        // Whoever stops the node may lose patience and kill it, or cut the power.
        if writer.sync().is_err() {
            return;
        }
        // A rewrite that is running may do the job.
        let Some(mut files) = self.shard.store.files_within(allowance) else { return };
        if gain().is_some() && !self.shard.with_engine(|engine| engine.keyspace.is_snapshot_running()) {
            tracing::info!("rewriting the log, so that the next start need not replay it");
            _ = self.rewrite_by(&mut files, Some(deadline));
        }
    }

    /// Replaces the log's files with a snapshot and a new tail, and logs how that went.
    pub fn rewrite(&self, files: &mut Files<'_>) -> io::Result<()> {
        self.rewrite_by(files, None)
    }

    fn rewrite_by(&self, files: &mut Files<'_>, deadline: Option<Instant>) -> io::Result<()> {
        let log = &self.shard.log;
        let began = Instant::now();
        let mut rewrites = self.rewrites.lock();
        (rewrites.is_requested, rewrites.running_since) = (false, Some(began));
        drop(rewrites);

        let was_broken = log.writer.is_broken();
        let spare = if log.writer.is_faulty() { SPARED_IN_NEED } else { LEAST_SPARE };
        let room = forecast::check_room(&self.snapshots, spare).map_err(io::Error::from);
        let began_to_write = Instant::now();
        let outcome = room.and_then(|()| self.write_files(files, spare, deadline));
        match &outcome {
            Err(error) if was_broken => log.writer.fail(error),
            Err(_) if !log.writer.is_persistent() && !log.writer.is_broken() => log.writer.detach(),
            _ => {}
        }

        let mut rewrites = self.rewrites.lock();
        (rewrites.running_since, rewrites.last_took) = (None, Some(began.elapsed()));
        rewrites.count += 1;
        match &outcome {
            Ok(()) => (rewrites.failures, rewrites.retry_at) = (0, None),
            Err(error) => {
                // Trying again is cheap when it fails before it has written anything, as it does on a full disk.
                let pause = FIRST_RETRY + began_to_write.elapsed() * 2u32.pow(rewrites.failures.min(6));
                if rewrites.failures == 0 {
                    tracing::error!("cannot rewrite the log in {:?} for now: {error}", self.shard.store.folder.path());
                }
                rewrites.failures = rewrites.failures.saturating_add(1);
                rewrites.retry_at = Some(Instant::now() + pause.min(SLOWEST_RETRY));
            }
        }
        outcome
    }

    fn write_files(&self, files: &mut Files<'_>, spare: u64, deadline: Option<Instant>) -> io::Result<()> {
        // This is what the headroom was kept for.
        self.shard.log.writer.set_headroom(0);
        if self.shard.log.writer.lacks_space() {
            self.shard.log.writer.release_reserve();
        }
        self.shard.log.start_recording();
        files.start_tail()?;
        let file = files.create_base()?;
        let base = NewBase {
            out: WriteBehind::new(&file, spare),
            shard: &self.shard,
            was_on: self.shard.config.get().appendonly,
            deadline,
            budget: self.budget(),
            written: 0,
        };
        self.shard.log.pace.set(base.budget, 0);
        let mut history = None;
        forecast::measure(&self.snapshots, || history = Some(self.shard.log.history()), base)?;
        files.commit(file, history.expect("a snapshot has a cut"))
    }
}

/// A base that is given up when `appendonly` is switched off, or at its deadline.
struct NewBase<'a> {
    out: WriteBehind<&'a File>,
    shard: &'a LocalShard,
    was_on: bool,
    deadline: Option<Instant>,
    budget: Option<Budget>,
    written: u64,
}

impl Write for NewBase<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.was_on && !self.shard.config.get().appendonly {
            return Err(io::Error::other("appendonly was switched off"));
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(io::Error::other("it takes longer than the replay that it would spare"));
        }
        let count = self.out.write(bytes)?;
        self.written += count as u64;
        self.shard.log.pace.set(self.budget, self.written);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
