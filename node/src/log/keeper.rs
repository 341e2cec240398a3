//! The two threads that look after the log on disk: one fsyncs it, the other rewrites it and switches it on and off.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::pace::{Budget, Pace};
use super::schedule::{Peak, Situation};
use super::store::{Files, LEAST_SPARE};
use crate::Node;
use crate::config::{AppendFsync, Settings};
use crate::durable::WriteBehind;
use crate::snapshot::forecast;

const TICK: Duration = Duration::from_millis(100);
/// While nothing is logged, the files and the free space are looked at once in so many ticks.
const IDLE_TICKS: usize = 10;
const SYNC_PERIOD: Duration = Duration::from_secs(1);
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

#[derive(Default)]
pub struct Keeper {
    rewrites: Mutex<Rewrites>,
    bell: Condvar,
    peak: Mutex<Peak>,
    shortfall: AtomicU64,
    pub pace: Pace,
}

impl Keeper {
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
        self.poke();
        is_idle
    }

    /// Makes the keeper look at the settings now.
    pub fn poke(&self) {
        self.bell.notify_one();
    }
}

/// Call it once the data is loaded.
pub fn start(node: &Arc<Node>) -> io::Result<()> {
    for (name, work) in [("log-sync", keep_synced as fn(&Node)), ("log-keeper", keep_files)] {
        let node = node.clone();
        thread::Builder::new().name(name.into()).spawn(move || work(&node))?;
    }
    Ok(())
}

fn keep_synced(node: &Node) {
    let (log, mut synced_at) = (&node.log, Instant::now());
    loop {
        let is_wanted = log.writer.await_wish(TICK);
        log.writer.write_behind();
        if log.marks.flushed.get() < log.end() && !is_wanted {
            log.flush();
        }
        let is_due = synced_at.elapsed() + TICK >= SYNC_PERIOD && node.config.get().appendfsync != AppendFsync::No;
        if (is_wanted || is_due) && log.marks.synced.get() < log.marks.flushed.get() {
            synced_at = Instant::now();
            // A failure is logged, and leaves the writer broken for the keeper to mend.
            let _ = log.writer.sync();
        }
    }
}

fn keep_files(node: &Node) {
    let Node { keeper, log, store, .. } = node;
    loop {
        let (log_end, settings) = (log.end(), node.config.get());
        log.writer.set_headroom(store.headroom());
        log.writer.retry_reserve();
        watch_space(node);
        observe_data(node);
        // Nobody waits for a rewrite that keeps failing.
        keeper.pace.set(budget(node).filter(|_| keeper.rewrites().failures == 0), 0);
        if is_rewrite_due(node, &node.config.get()) {
            let mut files = store.files();
            // A full sync may have held the files until now, and written new ones.
            if is_rewrite_due(node, &node.config.get()) {
                let _ = rewrite(node, &mut files);
            }
        }
        if !node.config.get().appendonly && (log.writer.is_attached() || log.writer.is_broken()) {
            let _files = store.files();
            log.flush();
            let _ = log.writer.sync();
            store.abandon();
            node.with_engine(|_| log.stop_recording());
        }
        for _ in 0..IDLE_TICKS {
            keeper.bell.wait_for(&mut keeper.rewrites.lock(), TICK);
            let rewrites = keeper.rewrites();
            let has_work = rewrites.is_requested || rewrites.failures > 0 || log.writer.is_faulty();
            if has_work || log.end() != log_end || !Arc::ptr_eq(&settings, &node.config.get()) {
                break;
            }
        }
    }
}

/// Warns as soon as a snapshot no longer fits, which is long before the disk is full.
fn watch_space(node: &Node) {
    // These hold space that they will give back.
    if node.snapshots.saves.is_running() || !node.has_all_data() {
        return;
    }
    let settings = node.config.get();
    let uses_disk = settings.appendonly || !settings.save.is_empty();
    let shortage = if uses_disk { forecast::check_room(node, node.store.space_to_spare()).err() } else { None };
    let shortfall = shortage.map_or(0, |shortage| shortage.needed - shortage.available);
    match (node.keeper.shortfall.swap(shortfall, Relaxed), shortage) {
        (0, Some(shortage)) => tracing::warn!("{:?} has too little room for a snapshot: {shortage}", settings.dir),
        (1.., None) => tracing::info!("there is room for a snapshot again"),
        _ => {}
    }
}

fn observe_data(node: &Node) {
    let snapshot = forecast::refresh(node);
    node.keeper.peak.lock().observe(node.store.base_offset(), snapshot, node.key_count.load(Relaxed));
}

/// Call it now and then during a load from the base at `base_offset`, whose tail may delete much of the data.
pub(super) fn observe_load(node: &Node, base_offset: u64) {
    let keys = node.with_engine(|engine| engine.db.stored_keys() as u64);
    let snapshot = forecast::refresh(node);
    node.keeper.peak.lock().observe(base_offset, snapshot, keys);
}

/// `None` if slowing the writers would not help a rewrite to free any space.
fn budget(node: &Node) -> Option<Budget> {
    if !node.log.writer.is_persistent() {
        return None;
    }
    let log_end = node.log.end();
    let slack = situation(node, &node.config.get()).slack_for_rewrite()?;
    Some(Budget { log_end, slack, snapshot: node.snapshots.forecast.cost().bytes })
}

fn situation(node: &Node, settings: &Settings) -> Situation {
    let peak = *node.keeper.peak.lock();
    Situation::of(node, settings, peak)
}

fn is_rewrite_due(node: &Node, settings: &Settings) -> bool {
    let rewrites = node.keeper.rewrites();
    let is_needed =
        settings.appendonly && (!node.log.writer.is_persistent() || situation(node, settings).calls_for_rewrite());
    let may_retry = rewrites.retry_at.is_none_or(|at| at <= Instant::now());
    // Part of the data must never replace files that hold all of it.
    node.replication.is_whole() && (rewrites.is_requested || is_needed && may_retry)
}

/// Before a shutdown: if `appendonly` was just switched on, the old files must not be what the next start finds.
pub fn finish_switching_on(node: &Node) -> io::Result<()> {
    let writer = &node.log.writer;
    let is_due =
        || node.config.get().appendonly && !writer.is_persistent() && !writer.is_broken() && node.has_all_data();
    if !is_due() {
        return Ok(());
    }
    // This waits for a rewrite that is running.
    let mut files = node.store.files();
    if is_due() { rewrite(node, &mut files) } else { Ok(()) }
}

/// Before a shutdown: rewrites the log if that spares the next start much more time than it takes.
///
/// The log is complete without it, so it never waits for another snapshot, and its failure stops nothing.
pub fn shorten_next_start(node: &Node) {
    let writer = &node.log.writer;
    let gain = || {
        if !writer.is_persistent() || writer.is_faulty() || !node.has_all_data() {
            return None;
        }
        observe_data(node);
        let keys = node.with_engine(|engine| engine.db.stored_keys() as u64);
        situation(node, &node.config.get()).gain_at_shutdown(keys)
    };
    let Some(allowance) = gain().map(|gain| gain.max(LEAST_SHUTDOWN_ALLOWANCE)) else { return };
    let deadline = Instant::now() + allowance;
    // Whoever stops the node may lose patience and kill it, or cut the power.
    if writer.sync().is_err() {
        return;
    }
    // A rewrite that is running may do the job.
    let Some(mut files) = node.store.files_within(allowance) else { return };
    if gain().is_some() && !node.with_engine(|engine| engine.db.is_snapshot_running()) {
        tracing::info!("rewriting the log, so that the next start need not replay it");
        _ = rewrite_by(node, &mut files, Some(deadline));
    }
}

/// Replaces the log's files with a snapshot and a new tail, and logs how that went.
pub fn rewrite(node: &Node, files: &mut Files<'_>) -> io::Result<()> {
    rewrite_by(node, files, None)
}

fn rewrite_by(node: &Node, files: &mut Files<'_>, deadline: Option<Instant>) -> io::Result<()> {
    let Node { keeper, log, .. } = node;
    let began = Instant::now();
    let mut rewrites = keeper.rewrites.lock();
    (rewrites.is_requested, rewrites.running_since) = (false, Some(began));
    drop(rewrites);

    let was_broken = log.writer.is_broken();
    let spare = if log.writer.is_faulty() { SPARED_IN_NEED } else { LEAST_SPARE };
    let room = forecast::check_room(node, spare).map_err(io::Error::from);
    let began_to_write = Instant::now();
    let outcome = room.and_then(|()| write_files(node, files, spare, deadline));
    match &outcome {
        Err(error) if was_broken => log.writer.fail(error),
        Err(_) if !log.writer.is_persistent() && !log.writer.is_broken() => log.writer.detach(),
        _ => {}
    }

    let mut rewrites = keeper.rewrites.lock();
    (rewrites.running_since, rewrites.last_took) = (None, Some(began.elapsed()));
    rewrites.count += 1;
    match &outcome {
        Ok(()) => (rewrites.failures, rewrites.retry_at) = (0, None),
        Err(error) => {
            // Trying again is cheap when it fails before it has written anything, as it does on a full disk.
            let pause = FIRST_RETRY + began_to_write.elapsed() * 2u32.pow(rewrites.failures.min(6));
            if rewrites.failures == 0 {
                tracing::error!("cannot rewrite the log in {:?} for now: {error}", node.store.folder.path());
            }
            rewrites.failures = rewrites.failures.saturating_add(1);
            rewrites.retry_at = Some(Instant::now() + pause.min(SLOWEST_RETRY));
        }
    }
    outcome
}

fn write_files(node: &Node, files: &mut Files<'_>, spare: u64, deadline: Option<Instant>) -> io::Result<()> {
    // This is what the headroom was kept for.
    node.log.writer.set_headroom(0);
    if node.log.writer.lacks_space() {
        node.log.writer.release_reserve();
    }
    node.log.start_recording();
    files.start_tail()?;
    let file = files.create_base()?;
    let base = NewBase {
        out: WriteBehind::new(&file, spare),
        node,
        was_on: node.config.get().appendonly,
        deadline,
        budget: budget(node),
        written: 0,
    };
    node.keeper.pace.set(base.budget, 0);
    let mut history = None;
    forecast::measure(node, || history = Some(node.log.history()), base)?;
    files.commit(file, history.expect("a snapshot has a cut"))
}

/// A base that is given up when `appendonly` is switched off, or at its deadline.
struct NewBase<'a> {
    out: WriteBehind<&'a File>,
    node: &'a Node,
    was_on: bool,
    deadline: Option<Instant>,
    budget: Option<Budget>,
    written: u64,
}

impl Write for NewBase<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.was_on && !self.node.config.get().appendonly {
            return Err(io::Error::other("appendonly was switched off"));
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(io::Error::other("it takes longer than the replay that it would spare"));
        }
        let count = self.out.write(bytes)?;
        self.written += count as u64;
        self.node.keeper.pace.set(self.budget, self.written);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
