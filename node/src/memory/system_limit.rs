//! The memory at which the kernel would kill the process: its cgroup's limit, or else all that the machine has.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::node::Node;

/// A limit can be changed at any time, and other processes under it come and go.
const PERIOD: Duration = Duration::from_secs(1);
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
    pub(super) const UNKNOWN: Self = Self { bytes: isize::MAX as usize, is_cgroup: false, taken_by_others: 0 };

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

/// Reads the limit now, and follows it from then on.
pub fn watch(node: &Arc<Node>) -> io::Result<()> {
    let mut watcher = Watcher::new(node.clone())?;
    watcher.look();
    let follow = move || {
        loop {
            thread::sleep(PERIOD);
            watcher.look();
        }
    };
    thread::Builder::new().name("memory-limit".into()).spawn(follow).map(drop)
}

struct Watcher {
    node: Arc<Node>,
    system: System,
    process: Pid,
    /// The cgroup's limit and `maxmemory`, as the log last told of them.
    told: (Option<usize>, usize),
}

impl Watcher {
    fn new(node: Arc<Node>) -> io::Result<Self> {
        let mut system = System::new().map_err(io::Error::other)?;
        let process = Pid::from_u32(std::process::id());
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, nothing);
        system.refresh_memory();
        Ok(Self { node, system, process, told: (None, 0) })
    }

    fn look(&mut self) {
        let (limit, maxmemory) = (self.read(), self.node.config.get().maxmemory);
        let had_cgroup = self.node.memory.system_limit().is_cgroup;
        self.node.memory.set_system_limit(limit);
        if had_cgroup != limit.is_cgroup {
            self.node.with_engine(|engine| engine.change_conditions(|all| all.has_cgroup_limit = limit.is_cgroup));
        }
        let news = (limit.of_cgroup(), maxmemory);
        if std::mem::replace(&mut self.told, news) != news && limit.is_cgroup {
            tell(limit, maxmemory);
        }
    }

    fn read(&self) -> SystemLimit {
        let heap_before = self.node.memory.usage().charged();
        let Some(cgroup) = self.system.process(self.process).and_then(|process| process.cgroup_limits()) else {
            return match (self.system.total_memory() + self.system.total_swap()) as usize {
                0 => SystemLimit::UNKNOWN,
                bytes => SystemLimit { bytes, ..SystemLimit::UNKNOWN },
            };
        };
        // A large value that comes or goes meanwhile must not pass for another process.
        let heap = heap_before.max(self.node.memory.usage().charged());
        let taken_by_others = (cgroup.rss as usize).saturating_sub(heap);
        SystemLimit { bytes: cgroup.total_memory as usize, is_cgroup: true, taken_by_others }
    }
}

fn tell(limit: SystemLimit, maxmemory: usize) {
    let (all, for_data) = (limit.bytes >> 20, limit.for_data() >> 20);
    if maxmemory == 0 {
        tracing::info!("the cgroup allows {all} MB and there is no maxmemory, so writes are refused at {for_data} MB");
    } else if limit.leaves_no_room_above(maxmemory) {
        tracing::warn!(
            "maxmemory of {} MB leaves no room under the cgroup's limit of {all} MB, so the kernel may kill this node; \
             lower maxmemory to {for_data}mb or less, or raise the limit",
            maxmemory >> 20
        );
    }
}
