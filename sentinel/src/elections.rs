//! Lets Raft hold an election only when one would help.
//!
//! Its timeouts are short, so that a dead leader is soon replaced. By themselves they would also unseat a leader that
//! was merely late on a busy host, and on a slow disk each election would be overtaken by the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::{sync::watch, time::timeout};

use crate::{Sentinel, raft};

const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// How long a leader whose links are open may be silent. It is replaced by the time that a primary lost with it is down.
const LEADER_GRACE: Duration = Duration::from_millis(750);

/// The most that a slow disk may put off a campaign.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// Runs for as long as the sentinel does. `vote_took` is `None` while a vote is being saved.
pub async fn pace(sentinel: Arc<Sentinel>, mut vote_took: watch::Receiver<Option<Duration>>) {
    let mut held_until = Instant::now();
    loop {
        let switches = sentinel.raft.runtime_config();
        switches.elect(Instant::now() >= held_until && !is_leader_alive(&sentinel));
        // A leader without a majority keeps quiet, so that the few whom it reaches can vote for another.
        switches.heartbeat(reaches_majority(&sentinel));

        match timeout(CHECK_PERIOD, vote_took.changed()).await {
            Ok(Ok(())) => {
                // The election in which it has voted needs several more fsyncs, on disks like its own.
                let hold = vote_took.borrow().map_or(LONGEST_HOLD, |took| took.mul_f64(3.0 + 2.0 * fastrand::f64()));
                held_until = Instant::now() + hold.min(LONGEST_HOLD);
            }
            Ok(Err(_)) => return,
            Err(_) => {}
        }
    }
}

fn is_leader_alive(sentinel: &Sentinel) -> bool {
    let metrics = sentinel.raft.metrics();
    let metrics = metrics.borrow_watched();
    metrics.current_leader.is_some_and(|leader| !sentinel.peers.is_down(leader))
        && metrics.last_leader_contact.as_ref().is_some_and(|at| at.elapsed() < LEADER_GRACE)
}

fn reaches_majority(sentinel: &Sentinel) -> bool {
    let membership = raft::membership(&sentinel.raft);
    2 * membership.voter_ids().filter(|&id| !sentinel.peers.is_down(id)).count() > membership.voter_ids().count()
}
