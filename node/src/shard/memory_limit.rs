//! Follows the system's limit on memory, and tells the engine and the operator of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::LocalShard;
use crate::system::memory::system_limit::SystemLimit;
use crate::system::thread;

/// A limit can be changed at any time, and other processes under it come and go.
const PERIOD: Duration = Duration::from_secs(1);

/// Reads the limit now, and follows it from then on.
pub fn watch(shard: &Arc<LocalShard>) -> io::Result<()> {
    let mut watcher = Watcher::new(shard.clone())?;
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
    shard: Arc<LocalShard>,
    system: System,
    process: Pid,
    /// The cgroup's limit and `maxmemory`, as the log last told of them.
    told: (Option<usize>, usize),
}

impl Watcher {
    fn new(shard: Arc<LocalShard>) -> io::Result<Self> {
        let mut system = System::new().map_err(io::Error::other)?;
        let process = Pid::from_u32(std::process::id());
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, nothing);
        system.refresh_memory();
        Ok(Self { shard, system, process, told: (None, 0) })
    }

    fn look(&mut self) {
        let limit = self.read();
        let maxmemory = self.shard.config.get().maxmemory;
        let had_cgroup = self.shard.memory.system_limit().is_cgroup;
        self.shard.memory.set_system_limit(limit);
        if had_cgroup != limit.is_cgroup {
            self.shard.with_engine(|engine| engine.change_conditions(|all| all.has_cgroup_limit = limit.is_cgroup));
        }
        let news = (limit.of_cgroup(), maxmemory);
        if std::mem::replace(&mut self.told, news) != news && limit.is_cgroup {
            tell(limit, maxmemory);
        }
    }

    fn read(&self) -> SystemLimit {
        let heap_before = self.shard.memory.usage().charged();
        let Some(cgroup) = self.system.process(self.process).and_then(|process| process.cgroup_limits()) else {
            return match (self.system.total_memory() + self.system.total_swap()) as usize {
                0 => SystemLimit::UNKNOWN,
                bytes => SystemLimit { bytes, ..SystemLimit::UNKNOWN },
            };
        };
        // A large value that comes or goes meanwhile must not pass for another process.
        let heap = heap_before.max(self.shard.memory.usage().charged());
        let taken_by_others = (cgroup.rss as usize).saturating_sub(heap);
        SystemLimit { bytes: cgroup.total_memory as usize, is_cgroup: true, taken_by_others }
    }
}

fn tell(limit: SystemLimit, maxmemory: usize) {
    let all = limit.bytes >> 20;
    let for_data = limit.for_data() >> 20;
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
