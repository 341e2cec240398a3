//! The two threads that look after the log on disk: one fsyncs it, the other rewrites it and switches it on and off.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::StatVfs;

use super::store::Files;
use super::tail::RESERVE;
use crate::config::{AppendFsync, Settings};
use crate::durable::WriteBehind;
use crate::{Node, snapshot};

const TICK: Duration = Duration::from_millis(100);
const SYNC_PERIOD: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// The disk space that a rewrite leaves free, so that the log can renew its reserve meanwhile.
const LEFT_FOR_THE_LOG: u64 = 4 * RESERVE;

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
}

impl Keeper {
    pub fn rewrites(&self) -> Rewrites {
        *self.rewrites.lock()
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
        keeper.bell.wait_for(&mut keeper.rewrites.lock(), TICK);
        log.writer.retry_reserve();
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
    }
}

fn is_rewrite_due(node: &Node, settings: &Settings) -> bool {
    let rewrites = node.keeper.rewrites();
    let (base, size) = node.store.sizes();
    let growth = settings.auto_aof_rewrite_percentage;
    let has_grown = growth > 0
        && size >= settings.auto_aof_rewrite_min_size as u64
        && (size - base).saturating_mul(100) >= base.saturating_mul(growth);
    let is_needed = settings.appendonly && (has_grown || !node.log.writer.is_persistent());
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

/// Replaces the log's files with a snapshot and a new tail, and logs how that went.
pub fn rewrite(node: &Node, files: &mut Files<'_>) -> io::Result<()> {
    let Node { keeper, log, .. } = node;
    let began = Instant::now();
    let mut rewrites = keeper.rewrites.lock();
    (rewrites.is_requested, rewrites.running_since) = (false, Some(began));
    drop(rewrites);

    let was_broken = log.writer.is_broken();
    let outcome = write_files(node, files);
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
            // Trying again is cheap when it fails at once, as it does on a full disk.
            let pause = (FIRST_RETRY + began.elapsed() * 2u32.pow(rewrites.failures.min(6))).min(SLOWEST_RETRY);
            if rewrites.failures == 0 {
                tracing::error!(
                    "cannot rewrite the log in {:?}, and will keep trying: {error}",
                    node.store.folder.path()
                );
            }
            rewrites.failures = rewrites.failures.saturating_add(1);
            rewrites.retry_at = Some(Instant::now() + pause);
        }
    }
    outcome
}

fn write_files(node: &Node, files: &mut Files<'_>) -> io::Result<()> {
    node.log.start_recording();
    files.start_tail()?;
    let file = files.create_base()?;
    let was_on = node.config.get().appendonly;
    let mut base = NewBase { out: WriteBehind::new(&file), file: &file, node, was_on, unchecked: 0 };
    let mut history = None;
    snapshot::write(node, || history = Some(node.log.history()), &mut base)?;
    files.commit(file, history.expect("a snapshot has a cut"))
}

/// A base that is given up when `appendonly` is switched off, or before it takes the space that the log itself needs.
struct NewBase<'a> {
    out: WriteBehind<&'a File>,
    file: &'a File,
    node: &'a Node,
    was_on: bool,
    /// The bytes written since the free space was last looked at.
    unchecked: u64,
}

impl NewBase<'_> {
    /// A small base is never checked, so that it can still free a disk that the old files have filled.
    fn check_space(&mut self, len: u64) -> io::Result<()> {
        self.unchecked += len;
        if self.unchecked < RESERVE || !self.node.log.writer.is_persistent() {
            return Ok(());
        }
        self.unchecked = 0;
        // Some file systems report no size at all.
        let disk = rustix::fs::fstatvfs(self.file).ok().filter(|disk| disk.f_blocks > 0);
        let free = |disk: StatVfs| {
            let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
            blocks.saturating_mul(disk.f_frsize)
        };
        if disk.is_some_and(|disk| free(disk) < len + LEFT_FOR_THE_LOG) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk has no room for a snapshot"));
        }
        Ok(())
    }
}

impl Write for NewBase<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.was_on && !self.node.config.get().appendonly {
            return Err(io::Error::other("appendonly was switched off"));
        }
        self.check_space(bytes.len() as u64)?;
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
