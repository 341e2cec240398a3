//! Gives memory back after many deletions, when each page is kept by a few survivors.
//!
//! Every entry and member is simply allocated again. The allocator fills its oldest pages first, so the rest fall empty.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use picket_engine::keyspace::Defragmentation;

use crate::shard::LocalShard;
use crate::system::memory;

const PERIOD: Duration = Duration::from_secs(1);
/// Less waste than this is left alone.
const LEAST_WASTE: usize = 4 << 20;

pub fn start(shard: &Arc<LocalShard>) -> io::Result<()> {
    let shard = shard.clone();
    thread::Builder::new().name("defrag".into()).spawn(move || run(&shard)).map(drop)
}

fn run(shard: &LocalShard) {
    // The thread's cache would hand back the very place that was just freed.
    memory::use_thread_cache(false);
    // What the last round could not mend, such as waste among the buffers of clients, must not start the next.
    let mut stubborn = 0;
    let mut allocated = 0;
    loop {
        thread::sleep(PERIOD);
        let usage = shard.memory.usage();
        stubborn = usage.waste().min(stubborn);
        // While data is going fast, a round would mostly move what is about to go.
        let is_draining = usage.allocated < std::mem::replace(&mut allocated, usage.allocated) / 4 * 3;
        let waste = usage.waste() - stubborn;
        let is_worth_it =
            || waste > usage.active / 8 || shard.with_engine(|engine| engine.reclaimer().is_near_cgroup_limit());
        if shard.config.get().activedefrag && !is_draining && waste > LEAST_WASTE && is_worth_it() {
            let mut round = Defragmentation::default();
            while shard.with_engine(|engine| engine.keyspace.reallocate_some(&mut round)) {
                shard.give_way();
            }
            // After a round that gave much back, what is left may have come about while it ran.
            let after = shard.memory.usage();
            stubborn = if after.active + usage.waste() / 4 < usage.active { 0 } else { after.waste() };
        }
    }
}
