//! The sentinel's one file, a redb database, and the thread that writes to it.
//!
//! It is read once, at start. After that, changes reach it in the order given, and those that wait share an fsync.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, sync::Arc, thread};

use openraft::storage::IOFlushed;
use picket_protocol::topology::SentinelId;
use redb::{Database, ReadableTable, Table, TableDefinition};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::Image;
use crate::raft::{Entry, LogId, Types, Vote};

pub const FILE_NAME: &str = "sentinel.redb";

/// Rises with a change that an older release would misread. An added field with a default is not one.
const FORMAT: u32 = 1;

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const FACTS: TableDefinition<&str, &[u8]> = TableDefinition::new("facts");

const CACHE_BYTES: usize = 1 << 20;

/// How long a change that nobody waits for stays unwritten, so that it never delays the next step of a failover.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{path:?} has format {found}, which this release cannot read; run the release that wrote it, or a later one"
    )]
    Format { path: PathBuf, found: u32 },
    #[error(
        "cannot read {path:?}: {cause}; if it is damaged and most other sentinels are well, remove it and this sentinel \
         will rejoin them"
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

/// Who waits for a change to be durable.
pub enum Waiter {
    Raft(IOFlushed<Types>),
    Task(oneshot::Sender<io::Result<()>>),
}

struct Order {
    change: Change,
    waiter: Option<Waiter>,
}

/// A handle on the writing thread. Dropping it writes what is pending and closes the file.
pub struct Disk {
    orders: Option<mpsc::Sender<Order>>,
    writer: Option<thread::JoinHandle<()>>,
}

impl Disk {
    /// Opens the file in `folder`. A new one is given a new id, so a sentinel that lost its disk is a new sentinel.
    pub fn open(folder: &Path) -> Result<(Self, Contents), OpenError> {
        let path = folder.join(FILE_NAME);
        let unreadable = |cause| OpenError::Unreadable { path: path.clone(), cause };
        let database = open_database(folder, &path).map_err(unreadable)?;
        let found = transact(&database, |_, facts| get_or_put(facts, "format", FORMAT)).map_err(unreadable)?;
        if found != FORMAT {
            return Err(OpenError::Format { path, found });
        }
        let contents = transact(&database, read_contents).map_err(unreadable)?;
        let (orders, queue) = mpsc::channel();
        let writer = thread::Builder::new().name("disk".into()).spawn(move || write_orders(&database, &queue));
        Ok((Self { orders: Some(orders), writer: Some(writer.map_err(unreadable)?) }, contents))
    }

    pub fn submit(&self, change: Change, waiter: Option<Waiter>) -> io::Result<()> {
        let orders = self.orders.as_ref().expect("taken only by drop");
        orders.send(Order { change, waiter }).map_err(|_| earlier_failure())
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
        self.writer.take().map(thread::JoinHandle::join);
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
    File::open(folder)?.sync_all()?;
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(path).map_err(io::Error::other)
}

/// Ends at the first failure, since a later change must not be written without an earlier one.
fn write_orders(database: &Database, queue: &mpsc::Receiver<Order>) {
    while let Ok(first) = queue.recv() {
        let mut batch = vec![first];
        while batch.iter().all(|order| order.waiter.is_none()) {
            match queue.recv_timeout(LINGER) {
                Ok(order) => batch.push(order),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            }
        }
        batch.extend(queue.try_iter());
        let result = transact(database, |entries, facts| {
            batch.iter().try_for_each(|order| apply(&order.change, entries, facts))
        });
        for waiter in batch.into_iter().filter_map(|order| order.waiter) {
            waiter.notify(result.as_ref().copied().map_err(|error| io::Error::other(error.to_string())));
        }
        if result.is_err() {
            return;
        }
    }
}

type Entries<'a> = Table<'a, u64, &'static [u8]>;
type Facts<'a> = Table<'a, &'static str, &'static [u8]>;
type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn transact<T>(database: &Database, work: impl FnOnce(&mut Entries, &mut Facts) -> Fallible<T>) -> io::Result<T> {
    let attempt = || -> Fallible<T> {
        let transaction = database.begin_write()?;
        let result = work(&mut transaction.open_table(ENTRIES)?, &mut transaction.open_table(FACTS)?)?;
        transaction.commit()?;
        Ok(result)
    };
    attempt().map_err(io::Error::other)
}

fn read_contents(entries: &mut Entries, facts: &mut Facts) -> Fallible<Contents> {
    let decoded = entries.iter()?.map(|row| {
        let (index, bytes) = row?;
        Ok((index.value(), rmp_serde::from_slice(bytes.value())?))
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
                entries.insert(entry.log_id.index, &*rmp_serde::to_vec_named(entry)?)?;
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
    Ok(facts.get(name)?.map(|bytes| rmp_serde::from_slice(bytes.value())).transpose()?)
}

fn put(facts: &mut Facts, name: &str, value: &impl Serialize) -> Fallible<()> {
    facts.insert(name, &*rmp_serde::to_vec_named(value)?)?;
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
    fn a_damaged_file_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let (path, junk) = (folder.path().join(FILE_NAME), [7; 5000]);
        fs::write(&path, junk).unwrap();
        assert!(matches!(Disk::open(folder.path()), Err(OpenError::Unreadable { .. })));
        assert_eq!(fs::read(path).unwrap(), junk);
    }
}
