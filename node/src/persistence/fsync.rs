//! The thread that fsyncs the log: once a second, and whenever a reply waits for that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::config::AppendFsync;
use crate::shard::LocalShard;
use crate::system::clock::Instant;
use crate::system::thread;

const TICK: Duration = Duration::from_millis(100);
const SYNC_PERIOD: Duration = Duration::from_secs(1);

/// Call it once the data is loaded.
pub fn start(shard: Arc<LocalShard>) -> io::Result<()> {
    thread::Builder::new().name("log-sync".into()).spawn(move || keep_synced(&shard)).map(drop)
}

fn keep_synced(shard: &LocalShard) {
    let log = &shard.log;
    let mut synced_at = Instant::now();
    loop {
        let is_wanted = log.writer.wait_for_work(TICK);
        log.writer.write_behind();
        if log.marks.flushed.get() < log.end() && !is_wanted {
            log.flush();
        }
        let is_due = synced_at.elapsed() + TICK >= SYNC_PERIOD && shard.config.get().appendfsync != AppendFsync::No;
        if (is_wanted || is_due) && log.marks.synced.get() < log.marks.flushed.get() {
            synced_at = Instant::now();
            // A failure is logged, and leaves the writer broken for the rewriter to mend.
            let _ = log.writer.sync();
        }
    }
}
