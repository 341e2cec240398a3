//! The sentinel's one file, a redb database, and the thread that writes to it.
//!
//! It is read once, at start. After that, changes reach it in the order given, and those that wait share an fsync.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use picket_protocol::topology::SentinelId;
use redb::{Database, ReadableTable, Table, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{HighWater, Image, Progress};
use crate::raft_types::{Entry, LogId, Types, Vote};

pub const FILE_NAME: &str = "sentinel.redb";

/// Rises with a change that an older release would misread. An added field with a default is not one.
const FORMAT: u32 = 1;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

const CACHE_BYTES: usize = 1 << 20;

/// How long a change that nobody waits for stays unwritten, so that it never delays the next step of a failover.
const LINGER: Duration = Duration::from_millis(200);

const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

/// How long the end of the process waits for a write that does not return.
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot write {path:?}: {cause}; make room on its disk")]
    Full { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} has format {found}, which this release cannot read; run the release that wrote it, or a later one"
    )]
    Format { path: PathBuf, found: u32 },
    #[error(
        "cannot read {path:?}: {cause}; if it is damaged and most other sentinels are well, move it away and this \
         sentinel will rejoin them"
    )]
    Unreadable { path: PathBuf, cause: io::Error },
}

/// All that the file holds.
#[derive(Default)]
pub struct Contents {
    pub id: SentinelId,
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
    pub image: Option<Arc<Image>>,
}

impl Contents {
    fn high_water(&self) -> HighWater {
        let last_entry = self.entries.last_key_value().map(|(_, entry)| entry.log_id);
        let in_image = self.image.as_ref().and_then(|image| image.applied);
        HighWater { vote: self.vote.map(|vote| vote.leader_id), log: last_entry.max(in_image) }
    }
}

pub enum Change {
    Vote(Vote),
    Committed(Option<LogId>),
    Append(Vec<Entry>),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to and including this one.
    Purge(LogId),
    Image(Arc<Image>),
}

impl Change {
    fn high_water(&self) -> HighWater {
        match self {
            Self::Vote(vote) => HighWater { vote: Some(vote.leader_id), log: None },
            Self::Append(entries) => HighWater { vote: None, log: entries.last().map(|entry| entry.log_id) },
            Self::Image(image) => HighWater { vote: None, log: image.applied },
            Self::Committed(_) | Self::Truncate(_) | Self::Purge(_) => HighWater::default(),
        }
    }
}

/// Who waits for a change to be durable.
pub enum Waiter {
    Raft(IOFlushed<Types>),
    Task(oneshot::Sender<io::Result<()>>),
}

struct DiskJob {
    change: Change,
    waiter: Option<Waiter>,
}

/// A handle on the writing thread. Dropping it writes what is pending and closes the file.
pub struct Disk {
    pub progress: Arc<Progress>,
    orders: Option<mpsc::Sender<DiskJob>>,
    /// Disconnects when the thread has closed the file.
    closed: Mutex<mpsc::Receiver<()>>,
}

impl Disk {
    /// Opens the file in `folder`. A new one is given a new id, so a sentinel that lost its disk is a new sentinel.
    pub fn open(folder: &Path) -> Result<(Self, Contents), OpenError> {
        let path = folder.join(FILE_NAME);
        let unreadable = |cause| match is_full(&cause) {
            true => OpenError::Full { path: path.clone(), cause },
            false => OpenError::Unreadable { path: path.clone(), cause },
        };
        let database = open_database(folder, &path).map_err(unreadable)?;
        let found = transact(&database, |_, facts| get_or_put(facts, "format", FORMAT)).map_err(unreadable)?;
        if found != FORMAT {
            return Err(OpenError::Format { path, found });
        }
        let contents = transact(&database, read_contents).map_err(unreadable)?;
        let (orders, queue) = mpsc::channel();
        let (closing, closed) = mpsc::channel();
        let progress = Arc::new(Progress::new(contents.high_water()));
        let writer = Writer { database: Some(database), path: path.clone(), progress: Arc::clone(&progress) };
        let work = move || {
            writer.run(&queue);
            drop(closing);
        };
        thread::Builder::new().name("disk".into()).spawn(work).map_err(unreadable)?;
        Ok((Self { progress, orders: Some(orders), closed: Mutex::new(closed) }, contents))
    }

    pub fn submit(&self, change: Change, waiter: Option<Waiter>) -> io::Result<()> {
        let orders = self.orders.as_ref().expect("taken only by drop");
        orders.send(DiskJob { change, waiter }).map_err(|_| earlier_failure())
    }

    /// Submits the change at once. The future ends when it is durable.
    pub fn write(&self, change: Change) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, result) = oneshot::channel();
        let submitted = self.submit(change, Some(Waiter::Task(done)));
        async { submitted.and(result.await.map_err(|_| earlier_failure())?) }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.orders.take();
        if !self.progress.is_stuck() {
            self.closed.get_mut().recv_timeout(CLOSING_TIME).ok();
        }
    }
}

impl Waiter {
    fn notify(self, result: io::Result<()>) {
        match self {
            Self::Raft(callback) => callback.io_completed(result),
            Self::Task(sender) => drop(sender.send(result)),
        }
    }
}

fn earlier_failure() -> io::Error {
    io::Error::other("an earlier write failed")
}

fn open_database(folder: &Path, path: &Path) -> io::Result<Database> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    picket_runtime::fsync::folder(folder)?;
    builder().create(path).map_err(as_io_error)
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

struct Writer {
    /// `None` after a failure, since redb then refuses everything until the file is opened again.
    database: Option<Database>,
    path: PathBuf,
    progress: Arc<Progress>,
}

impl Writer {
    /// Ends at the first failure, since a later change must not be written without an earlier one.
    fn run(mut self, queue: &mpsc::Receiver<DiskJob>) {
        while let Ok(first) = queue.recv() {
            let mut batch = vec![first];
            while batch.iter().all(|order| order.waiter.is_none()) {
                match queue.recv_timeout(LINGER) {
                    Ok(order) => batch.push(order),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            batch.extend(queue.try_iter());

            self.progress.begin_write();
            let result = self.write_when_there_is_room(&batch);
            if result.is_ok() {
                let written = batch.iter().map(|order| order.change.high_water());
                self.progress.end_write(written.fold(HighWater::default(), HighWater::merged));
            }
            for waiter in batch.into_iter().filter_map(|order| order.waiter) {
                waiter.notify(result.as_ref().copied().map_err(|error| io::Error::other(error.to_string())));
            }
            if result.is_err() {
                return;
            }
        }
    }

    /// A full disk does not stop the sentinel, which can still tell clients where their primary is.
    fn write_when_there_is_room(&mut self, batch: &[DiskJob]) -> io::Result<()> {
        let mut result = self.write(batch);
        if result.as_ref().is_err_and(is_full) {
            tracing::error!(
                "the disk that holds {:?} is full; this sentinel commits nothing until it has room",
                self.path
            );
        }
        while result.as_ref().is_err_and(is_full) {
            thread::sleep(FULL_DISK_PAUSE);
            result = self.write(batch);
        }
        result
    }

    fn write(&mut self, batch: &[DiskJob]) -> io::Result<()> {
        let database = match self.database.take() {
            Some(database) => database,
            None => builder().open(&self.path).map_err(as_io_error)?,
        };
        transact(&database, |entries, facts| batch.iter().try_for_each(|order| apply(&order.change, entries, facts)))?;
        self.database = Some(database);
        Ok(())
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn as_io_error(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error => io::Error::other(error),
    }
}

type Entries<'a> = Table<'a, u64, &'static [u8]>;
type Facts<'a> = Table<'a, &'static str, &'static [u8]>;
type Fallible<T> = Result<T, redb::Error>;

fn transact<T>(database: &Database, work: impl FnOnce(&mut Entries, &mut Facts) -> Fallible<T>) -> io::Result<T> {
    let attempt = || -> Fallible<T> {
        let mut transaction = database.begin_write()?;
        // Otherwise redb takes a damaged last commit for an unfinished one, and silently goes back to the one before.
        transaction.set_two_phase_commit(true);
        let result = work(&mut transaction.open_table(ENTRIES)?, &mut transaction.open_table(FACTS)?)?;
        transaction.commit()?;
        Ok(result)
    };
    attempt().map_err(as_io_error)
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

fn read_contents(entries: &mut Entries, facts: &mut Facts) -> Fallible<Contents> {
    let decoded = entries.iter()?.map(|row| {
        let (index, bytes) = row?;
        Ok((index.value(), decode(bytes.value())?))
    });
    Ok(Contents {
        // Below 2^53, an id survives any JSON reader.
        id: get_or_put(facts, "id", fastrand::u64(1..1 << 53))?,
        vote: get(facts, "vote")?,
        committed: get(facts, "committed")?.flatten(),
        purged: get(facts, "purged")?,
        entries: decoded.collect::<Fallible<_>>()?,
        image: get(facts, "image")?,
    })
}

fn apply(change: &Change, entries: &mut Entries, facts: &mut Facts) -> Fallible<()> {
    match change {
        Change::Vote(vote) => put(facts, "vote", vote)?,
        Change::Committed(log_id) => put(facts, "committed", log_id)?,
        Change::Append(appended) => {
            for entry in appended {
                entries.insert(entry.log_id.index, &*encode(entry)?)?;
            }
        }
        Change::Truncate(first) => entries.retain_in(*first.., |_, _| false)?,
        Change::Purge(last) => {
            entries.retain_in(..=last.index, |_, _| false)?;
            put(facts, "purged", last)?;
        }
        Change::Image(image) => put(facts, "image", image)?,
    }
    Ok(())
}

fn get<T: DeserializeOwned>(facts: &Facts, name: &str) -> Fallible<Option<T>> {
    Ok(facts.get(name)?.map(|bytes| decode(bytes.value())).transpose()?)
}

fn put(facts: &mut Facts, name: &str, value: &impl Serialize) -> Fallible<()> {
    facts.insert(name, &*encode(value)?)?;
    Ok(())
}

fn get_or_put<T: Serialize + DeserializeOwned>(facts: &mut Facts, name: &str, fresh: T) -> Fallible<T> {
    match get(facts, name)? {
        Some(stored) => Ok(stored),
        None => put(facts, name, &fresh).map(|()| fresh),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_later_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::create(folder.path().join(FILE_NAME)).unwrap();
        transact(&database, |_, facts| put(facts, "format", &(FORMAT + 1))).unwrap();
        drop(database);
        assert!(matches!(Disk::open(folder.path()), Err(OpenError::Format { found, .. }) if found == FORMAT + 1));
    }

    #[test]
    fn a_damaged_last_commit_is_refused_rather_than_rolled_back() {
        const TEXT: &str = "written by the last commit";
        let folder = tempfile::tempdir().unwrap();
        let crashed = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        let database = open_database(folder.path(), &path).unwrap();
        transact(&database, |_, facts| put(facts, "format", &FORMAT)).unwrap();
        transact(&database, |_, facts| put(facts, "note", &TEXT)).unwrap();

        let mut bytes = fs::read(path).unwrap();
        let at = bytes.windows(TEXT.len()).position(|window| window == TEXT.as_bytes()).unwrap();
        bytes[at] ^= 1;
        fs::write(crashed.path().join(FILE_NAME), bytes).unwrap();
        assert!(matches!(Disk::open(crashed.path()), Err(OpenError::Unreadable { .. })));
    }

    #[test]
    fn a_damaged_file_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        let junk = [7; 5000];
        fs::write(&path, junk).unwrap();
        assert!(matches!(Disk::open(folder.path()), Err(OpenError::Unreadable { .. })));
        assert_eq!(fs::read(path).unwrap(), junk);
    }
}
