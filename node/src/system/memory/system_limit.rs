//! The memory at which the kernel would kill the process: its cgroup's limit, or else all that the machine has.

const LEAST_HEADROOM: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemLimit {
    pub bytes: usize,
    /// If so, it is the lowest limit of the process's cgroup and of those above it.
    pub is_cgroup: bool,
    /// What counts against it besides this process's heap, and cannot be reclaimed as the page cache can.
    pub taken_by_others: usize,
}

impl SystemLimit {
    pub const UNKNOWN: Self = Self { bytes: isize::MAX as usize, is_cgroup: false, taken_by_others: 0 };

    pub fn of_cgroup(self) -> Option<usize> {
        self.is_cgroup.then_some(self.bytes)
    }

    /// The most that data should take. The rest is for reading, deleting, saving and syncing it.
    pub fn for_data(self) -> usize {
        self.bytes - self.headroom()
    }

    /// The part of the headroom that nothing should take, since the kernel and the program's code need some too.
    pub fn last_margin(self) -> usize {
        self.headroom() / 4
    }

    /// Whether a node that is at `maxmemory` is likely to be killed.
    pub fn leaves_no_room_above(self, maxmemory: usize) -> bool {
        self.is_cgroup && maxmemory > self.for_data()
    }

    fn headroom(self) -> usize {
        (self.bytes / 10 + LEAST_HEADROOM).min(self.bytes / 2)
    }
}
