//! What outlives a node's process: its disk, its shared memory, and its kernel, for as long as that has power.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::disk::Disk;
use super::{Place, scheduler};

pub struct Machine {
    pub place: Place,
    pub disk: Disk,
    pub has_power: bool,
    /// How often it has lost power.
    pub boot: u64,
    /// The offset that each lineage's witness holds, or `None` for a log that has missed a record.
    pub witnesses: BTreeMap<u64, Option<u64>>,
    /// How far its time of day is ahead of the true one.
    pub skew_ms: u64,
    /// How long a batch of background work, such as a replica's replay, may take.
    pub batch_time: Duration,
}

thread_local! {
    static MACHINES: RefCell<Vec<Machine>> = const { RefCell::new(Vec::new()) };
}

/// The nodes' machines come first, so each has the index of its place.
pub(super) fn reset(nodes: usize) {
    MACHINES.take();
    (0..nodes).for_each(|index| _ = add(Place::Node(index)));
}

/// Returns the new machine's index.
pub fn add(place: Place) -> usize {
    let machine = Machine {
        place,
        disk: Disk::default(),
        has_power: true,
        boot: 0,
        witnesses: BTreeMap::new(),
        skew_ms: 0,
        batch_time: Duration::ZERO,
    };
    MACHINES.with_borrow_mut(|machines| {
        machines.push(machine);
        machines.len() - 1
    })
}

pub fn with<T>(index: usize, work: impl FnOnce(&mut Machine) -> T) -> T {
    MACHINES.with_borrow_mut(|machines| work(&mut machines[index]))
}

/// That of the current process.
pub fn with_own<T>(work: impl FnOnce(&mut Machine) -> T) -> T {
    with(scheduler::current().machine, work)
}

impl Machine {
    pub fn cut_power(&mut self) {
        self.has_power = false;
        self.boot += 1;
        self.witnesses.clear();
        self.disk.cut_power();
    }
}
