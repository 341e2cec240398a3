//! How the sentinels use openraft: its timing, and who counts as the leader.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant, SnapshotPolicy};
use picket_protocol::topology::SentinelId;

use crate::raft_types::{Membership, Types};
use crate::store::{Image, Machine};

pub type Raft = openraft::Raft<Types, Machine>;

/// A leader out of touch with the majority for this long, beyond what distance explains, is no longer asked anything.
const LEADER_SILENCE: Duration = Duration::from_secs(1);

/// The longest election timeout is also openraft's leader lease: a leader refuses every write unless a majority has
/// answered a heartbeat that it sent within that time. The latest such heartbeat can be two round trips old, so the
/// lease must be long. [`crate::elections`] replaces a dead leader without waiting for it.
pub fn config() -> Arc<Config> {
    let config = Config {
        cluster_name: "picket".into(),
        heartbeat_interval: 55,
        election_timeout_min: 2800,
        election_timeout_max: 3000,
        enable_elect: false,
        enable_leader_restore: Some(false),
        // The leader sends its log again to a follower that has lost some. See `crate::reversion` for why that is safe.
        allow_log_reversion: Some(true),
        enable_pre_vote: Some(true),
        backoff: Some("10ms 20ms ...100ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(500),
        max_in_snapshot_log_to_keep: 100,
        ..Config::default()
    };
    Arc::new(config.validate().expect("these constants are consistent"))
}

/// The leader, provided that it is in touch and that `image` holds all that its predecessors committed.
///
/// openraft itself goes on naming a leader that is dead or cut off until there is another.
pub fn working_leader(raft: &Raft, image: &Image, round_trip: Duration) -> Option<SentinelId> {
    let metrics = raft.metrics();
    let metrics = metrics.borrow_watched();
    let leader = metrics.current_leader?;
    let contact = if leader == metrics.id { &metrics.last_quorum_acked } else { &metrics.last_leader_contact };
    let is_alone = leader == metrics.id && metrics.membership_config.voter_ids().eq([leader]);
    let in_touch = is_alone || contact.as_ref().is_some_and(|at| at.elapsed() < LEADER_SILENCE + 2 * round_trip);
    (in_touch && image.applied?.leader_id == metrics.vote.leader_id).then_some(leader)
}

/// The newest membership in the log, which Raft acts on whether or not it is committed.
pub fn membership(raft: &Raft) -> Arc<Membership> {
    Arc::clone(&raft.metrics().borrow_watched().membership_config)
}

/// Whether this sentinel belongs to a set.
pub fn is_attached(raft: &Raft) -> bool {
    membership(raft).log_id().is_some()
}

/// Returns, with the cause, if Raft ever stops. It does when the disk fails.
pub async fn stopped(raft: &Raft) -> String {
    let mut metrics = raft.metrics();
    loop {
        let is_gone = metrics.changed().await.is_err();
        match &metrics.borrow_watched().running_state {
            Err(fatal) => return fatal.to_string(),
            Ok(()) if is_gone => return "its task ended".into(),
            Ok(()) => {}
        }
    }
}
