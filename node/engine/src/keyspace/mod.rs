//! The keys, and the one path by which they change.
//!
//! A command sees a [`Db`]. Whatever it changes there is saved for a running snapshot first, and then logged, announced
//! to watchers and remembered as a claim, so that no command can forget any of these.

mod access;
mod changes;
pub(crate) mod checksum;
mod claims;
mod defragmentation;
mod digest;
mod discard;
mod edit;
mod entry;
mod event;
mod eviction;
mod expiry;
mod journal;
mod listing;
mod lookup;
mod partition;
mod room;
mod snapshot;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;

pub use access::Access;
pub(crate) use changes::{Changes, Notices};
use checksum::Checksum;
pub use defragmentation::Defragmentation;
pub use digest::KeyDigest;
pub use edit::{Edit, Effect};
pub use entry::Entry;
pub use event::{Event, EventClass, EventFilter};
pub use eviction::EvictionPolicy;
pub use expiry::{Expiry, PARTS_AT_ONCE, Sweep};
pub(crate) use journal::{JournalWriter, Recording};
pub use listing::KeyCount;
pub(crate) use lookup::KeyHash;
use partition::{Partition, SegmentCursor};
use picket_protocol::resp::{MemoryBudget, OwnedArgs};
use picket_protocol::slot::SLOT_COUNT;
pub use room::Room;
pub use snapshot::{Sequence, Slice, SnapshotRunning};
pub use write::Deadline;

use crate::journal::Version;
use crate::settings::Settings;
use crate::types::Kind;

/// A time in Unix milliseconds, or a span of them.
pub type Millis = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// So many numbered databases.
    Databases(usize),
    /// One database, kept slot by slot so that slots can be counted, moved and dropped.
    Slots,
}

pub struct Db {
    /// One a database, or one a slot.
    partitions: Vec<Partition>,
    layout: Layout,
    pub settings: Settings,
    pub rng: fastrand::Rng,
    pub stats: KeyspaceStats,
    pub(crate) changes: Changes,
    pub(crate) budget: Option<Arc<dyn MemoryBudget>>,
    /// A key of the running command, located already.
    known_key: lookup::KnownKey,
    /// Whether the last group that was fetched ahead had a long entry.
    entries_run_long: bool,
    access: Access,
    sweeper: SegmentCursor,
    /// Whether anything that is due may lie behind the sweep in this round: a value that found no place in line,
    /// or segments that a merge has moved.
    sweeper_left_some: bool,
    /// Partitions and keys of values that have more parts due than one step removes.
    expiring_values: VecDeque<(usize, Vec<u8>)>,
    eviction_pool: eviction::Pool,
    flushed_at: Millis,
    /// What the running command would wait for, if it may.
    pub(crate) wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyspaceStats {
    pub hits: u64,
    pub misses: u64,
    pub expired_keys: u64,
    pub evicted_keys: u64,
}

/// What a blocking command found missing. It runs again when one of the keys holds a `kind`.
pub struct Wait {
    pub keys: Vec<Vec<u8>>,
    pub kind: Kind,
    /// `None` to wait for ever.
    pub deadline: Option<Millis>,
    /// To run in place of the command as it was sent, such as XREAD with its `$` resolved.
    pub retry_as: Option<OwnedArgs>,
    /// Run again also when a key is deleted or changes its type.
    pub wake_on_loss: bool,
}

impl Wait {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a [u8]>, kind: Kind, deadline: Option<Millis>) -> Self {
        Self {
            keys: keys.into_iter().map(<[u8]>::to_vec).collect(),
            kind,
            deadline,
            retry_as: None,
            wake_on_loss: false,
        }
    }
}

impl Db {
    pub(crate) fn new(layout: Layout, settings: Settings) -> Self {
        let count = match layout {
            Layout::Databases(count) => count,
            Layout::Slots => SLOT_COUNT,
        };
        Self {
            partitions: (0..count).map(|_| Partition::default()).collect(),
            budget: None,
            layout,
            access: Access::new(0, &settings),
            settings,
            rng: fastrand::Rng::new(),
            stats: KeyspaceStats::default(),
            changes: Changes::default(),
            known_key: lookup::KnownKey::default(),
            entries_run_long: false,
            sweeper: SegmentCursor::default(),
            sweeper_left_some: false,
            expiring_values: VecDeque::new(),
            eviction_pool: eviction::Pool::default(),
            flushed_at: 0,
            wait: None,
        }
    }

    /// The time of the running batch. A replay sees the time at which the batch first ran.
    #[inline]
    pub fn now(&self) -> Millis {
        self.changes.now
    }

    pub(crate) fn set_time(&mut self, now: Millis) {
        self.changes.now = now;
        self.access = Access::new(now, &self.settings);
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.layout == Layout::Slots
    }

    /// The longest string that a command may build. A replay repeats what was allowed then, whatever the setting now.
    #[inline]
    pub fn longest_string(&self) -> usize {
        if self.is_replaying() { usize::MAX } else { self.settings.proto_max_bulk_len }
    }

    /// The version of the journal that the running command comes from, if it comes from one.
    #[inline]
    pub fn replayed_version(&self) -> Option<Version> {
        self.changes.replayed_version
    }

    pub fn database_count(&self) -> usize {
        if self.is_cluster() { 1 } else { self.partitions.len() }
    }

    #[inline]
    pub fn selected(&self) -> usize {
        self.changes.db
    }

    /// Runs `work` with another database selected.
    pub fn in_database<R>(&mut self, db: usize, work: impl FnOnce(&mut Self) -> R) -> R {
        let selected = std::mem::replace(&mut self.changes.db, db);
        let result = work(self);
        self.changes.db = selected;
        result
    }

    /// Makes the client wait, where it can. The command still writes the reply for where it cannot.
    pub fn block(&mut self, wait: Wait) {
        self.wait = Some(wait);
    }

    fn database_of(&self, partition: usize) -> usize {
        if self.is_cluster() { 0 } else { partition }
    }
}
