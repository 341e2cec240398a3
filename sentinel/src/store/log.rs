//! Raft's log and vote. Reads are served from memory, which snapshots keep small; writes also go to the disk.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::disk::{Change, Disk, Waiter};
use crate::raft_types::{Entry, LogId, Types, Vote};

#[derive(Clone)]
pub struct Log {
    memory: Arc<Mutex<Memory>>,
    disk: Arc<Disk>,
    vote_took: watch::Sender<Option<Duration>>,
}

pub(super) struct Memory {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
}

impl Log {
    pub(super) fn new(memory: Memory, disk: Arc<Disk>) -> Self {
        Self { memory: Arc::new(Mutex::new(memory)), disk, vote_took: watch::Sender::new(Some(Duration::ZERO)) }
    }

    /// How long the last vote took to save. `None` while one is being saved.
    pub fn watch_votes(&self) -> watch::Receiver<Option<Duration>> {
        self.vote_took.subscribe()
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        let memory = self.memory.lock();
        let onward = memory.entries.range((range.start_bound(), Bound::Unbounded));
        Ok(onward.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        let last = memory.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: last.or(memory.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let began = Instant::now();
        self.vote_took.send_replace(None);
        self.disk.write(Change::Vote(*vote)).await?;
        self.vote_took.send_replace(Some(began.elapsed()));
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    /// Only so that a restarted sentinel has a recent topology before there is a leader: nobody waits for it.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.memory.lock().committed = committed;
        self.disk.submit(Change::Committed(committed), None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.memory.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.memory.lock().entries.extend(entries.iter().map(|entry| (entry.log_id.index, entry.clone())));
        self.disk.submit(Change::Append(entries), Some(Waiter::Raft(callback)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_dropped = last.map_or(0, |last| last.index + 1);
        self.memory.lock().entries.split_off(&first_dropped);
        self.disk.submit(Change::Truncate(first_dropped), None)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut memory = self.memory.lock();
        memory.entries = memory.entries.split_off(&(last.index + 1));
        memory.purged = Some(last);
        self.disk.submit(Change::Purge(last), None)
    }
}
