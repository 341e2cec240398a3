//! Claims on a sentinel group, where they wait for a replica, for the primary's disk, or for neither.

use std::io;

use picket_tests::{Deployment, Plan};

use crate::load::Load;
use crate::rows::{Row, print_heading};
use crate::subject::{Subject, pinned_to};

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Thousands a second", "Depth", "Replica in sync", "Replica not in sync", "No replica"]);
    for row in rows {
        let subjects = [group(1), group_whose_replica_is_down(), group(0)].map(Subject::primary_of);
        let load = Load::round(50, row.number(1));
        let [in_sync, not_in_sync, alone] = load.compare(&subjects, row.text(2)).await?;
        if subjects[0].is_degraded() {
            return Err(io::Error::other("the replica that was to be in sync has dropped out"));
        }
        println!("| {} | {} | {in_sync:.1} | {not_in_sync:.1} | {alone:.1} |", row.name(), load.depth);
    }
    Ok(())
}

/// All of it on the first core. No rewrite of the log falls into a round.
fn group(replicas: usize) -> Deployment {
    let plan = Plan::group(replicas).sentinels(1).hosts(vec![pinned_to("0"); 2 + replicas]);
    plan.node_flags(&["--appendonly", "yes", "--save", "", "--auto-aof-rewrite-percentage", "0"]).start()
}

/// Claims wait for the disk just as they do during a full sync, and this state lasts for as long as it is measured.
fn group_whose_replica_is_down() -> Deployment {
    let group = group(1);
    group.replicas_of(group.primary())[0].kill();
    group.leader().wait_for("sentinel_degraded_shards", "1");
    // Answered once the primary has stopped waiting for the replica.
    group.primary().client().call::<()>(("INCR", "probe"));
    group
}
