//! Decides when to hold an election, in place of openraft's timers.
//!
//! Those are fixed, and no one value suits both sentinels in one rack and sentinels on two continents. Here a leader
//! whose links have closed is replaced at once, a silent one after a grace, and every wait grows with the measured
//! round trip and with the time that the disk takes, so that no election is overtaken by the next.
//!
//! None of this bears on safety. Nothing reads under the leader's lease, so a follower may end it early.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use openraft::{Instant as _, ServerState};
use picket_protocol::topology::SentinelId;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::raft_types::Types;
use crate::{Sentinel, forgotten, raft, reversion};

const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// How long a leader whose links are open may be silent. It is replaced by the time that a primary lost with it is down.
const LEADER_GRACE: Duration = Duration::from_millis(750);

/// The same for one that answers no pings. Heartbeats that still come show that only the pings' link has broken.
const DOWN_LEADER_GRACE: Duration = Duration::from_millis(150);

/// Between two campaigns, at the least.
const RETRY_PAUSE: Duration = Duration::from_millis(120);

/// From a vote to the winner's first heartbeat, which has a link to open first.
const ROUND_TRIPS_TO_WIN: u32 = 8;

/// The most that a slow disk may put off a campaign.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    PreVote,
    Vote,
}

/// Runs for as long as the sentinel does. `vote_took` is `None` while a vote is being saved.
pub async fn pace(sentinel: Arc<Sentinel>, mut vote_took: watch::Receiver<Option<Duration>>) {
    reversion::until_marks_are_collected(&sentinel).await;
    let mut held_until = Instant::now();
    let mut next_campaign = Instant::now();
    loop {
        let now = Instant::now();
        let may_campaign = now >= held_until && live_leader(&sentinel).is_none() && is_fit_to_lead(&sentinel);
        let switches = sentinel.raft.runtime_config();
        // openraft's own timer remains for a leader whose heir did not take over.
        switches.elect(may_campaign);
        // A leader without a majority keeps quiet, so that the few whom it reaches can vote for another.
        switches.heartbeat(sentinel.reaches_majority());

        let is_leading = sentinel.raft.metrics().borrow_watched().state == ServerState::Leader;
        if may_campaign && !is_leading && now >= next_campaign {
            next_campaign = now + pause(&sentinel);
            end_lease(&sentinel).await;
            sentinel.raft.trigger().elect(true).await.ok();
        }

        match timeout(CHECK_PERIOD, vote_took.changed()).await {
            Ok(Ok(())) => {
                // The election in which it has voted needs several more fsyncs, on disks like its own.
                let hold = vote_took.borrow().map_or(LONGEST_HOLD, |took| took.mul_f64(3.0 + 2.0 * fastrand::f64()));
                held_until = Instant::now() + hold.min(LONGEST_HOLD) + pause(&sentinel);
            }
            Ok(Err(_)) => return,
            Err(_) => {}
        }
    }
}

/// Answers a candidate. `None` once Raft has stopped.
pub async fn answer(sentinel: &Sentinel, round: Round, request: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    let own_vote = sentinel.raft.metrics().borrow_watched().vote;
    if let Some(forgotten) = sentinel.peers.forgotten()
        && !forgotten::may_support(forgotten, &request)
    {
        let vote = forgotten::forgotten_vote(forgotten, own_vote).unwrap_or(own_vote);
        return Some(VoteResponse::new(vote, None, false));
    }
    // A leader that campaigns has restarted.
    let has_leader = live_leader(sentinel).is_some_and(|leader| leader != request.vote.leader_id.node_id);
    if has_leader && round == Round::PreVote {
        return Some(VoteResponse::new(own_vote, None, false));
    }
    // A candidate that has got past the pre-vote will unseat the leader anyway.
    end_lease(sentinel).await;
    match round {
        Round::PreVote => sentinel.raft.pre_vote(request).await.ok(),
        Round::Vote => sentinel.raft.vote(request).await.ok(),
    }
}

fn pause(sentinel: &Sentinel) -> Duration {
    let least = RETRY_PAUSE + ROUND_TRIPS_TO_WIN * sentinel.peers.longest_round_trip();
    least.mul_f64(1.0 + fastrand::f64() / 2.0)
}

/// The leader that this sentinel follows, unless it seems to be gone.
fn live_leader(sentinel: &Sentinel) -> Option<SentinelId> {
    let metrics = sentinel.raft.metrics();
    let metrics = metrics.borrow_watched();
    let leader = metrics.current_leader?;
    let grace = if sentinel.peers.is_down(leader) { DOWN_LEADER_GRACE } else { LEADER_GRACE };
    // Each heartbeat waits for the answer to the last.
    let grace = grace + sentinel.peers.round_trip(leader);
    (metrics.last_leader_contact.as_ref()?.elapsed() < grace).then_some(leader)
}

fn is_fit_to_lead(sentinel: &Sentinel) -> bool {
    let voters = raft::membership(&sentinel.raft).voter_ids().count();
    // One that is alone asks nobody, so nobody would tell it that its store is from before the set grew.
    let would_know = voters > 1 || sentinel.peers.has_had_time_to_be_called();
    would_know && !sentinel.peers.has_forgotten_entries() && !sentinel.progress.is_stuck()
}

/// Lets this follower campaign and vote although its leader's lease has not run out.
///
/// openraft does that when it is told that the leader is passing on the lead, to anyone.
async fn end_lease(sentinel: &Sentinel) {
    let vote = sentinel.raft.metrics().borrow_watched().vote;
    let leader = vote.leader_id.node_id;
    if vote.committed && leader != sentinel.id {
        sentinel.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await.ok();
    }
}
