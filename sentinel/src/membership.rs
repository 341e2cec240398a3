//! Who the sentinels are: founding a set, keeping its addresses true, and changing its members.

mod change;
mod founding;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use picket_protocol::control::Refusal;
use picket_protocol::topology::Address;

pub use self::change::Change;
pub use self::founding::why_leaderless;
use crate::{Sentinel, raft};

const UPKEEP_PERIOD: Duration = Duration::from_millis(200);

/// Joins or founds a set and then, whenever this sentinel leads, keeps its membership in good repair.
pub async fn maintain(sentinel: Arc<Sentinel>) {
    founding::attach(&sentinel).await;
    loop {
        tokio::time::sleep(UPKEEP_PERIOD).await;
        if sentinel.is_leader()
            && let Ok(_reforming) = sentinel.reforming.try_lock()
            && let Err(refusal) = repair(&sentinel).await
        {
            tracing::debug!("cannot repair the sentinels' membership yet: {refusal}");
        }
    }
}

/// Returns, with its address, if another process is found to be the member that this one takes itself for.
pub async fn original(sentinel: &Sentinel) -> Address {
    loop {
        if let Some(address) = raft::membership(&sentinel.raft).get_node(&sentinel.id)
            && let Some(card) = sentinel.peers.card_at(address)
            && card.id == sentinel.id
            && !sentinel.peers.is_own(&card)
        {
            return address.clone();
        }
        tokio::time::sleep(UPKEEP_PERIOD).await;
    }
}

async fn repair(sentinel: &Sentinel) -> Result<(), Refusal> {
    let membership = raft::membership(&sentinel.raft);
    let peers = &sentinel.peers;

    // A leader that died halfway through a change left both the old and the new voters in charge.
    if let [_, new] = membership.get_joint_config().as_slice() {
        return change::commit(sentinel, ChangeMembers::ReplaceAllVoters(new.clone())).await;
    }

    // While another process with its id answers at the recorded address, it has been copied and has not moved.
    let is_copied = |id, recorded| {
        let there = peers.card_at(recorded);
        let found = peers.card_of(id);
        there.zip(found).is_some_and(|(there, found)| there.id == id && there.run != found.run)
    };
    let moved: BTreeMap<_, _> = membership
        .nodes()
        .filter(|&(&id, recorded)| !is_copied(id, recorded))
        .filter_map(|(&id, recorded)| Some((id, peers.locate(id).filter(|found| found != recorded)?)))
        .collect();
    if !moved.is_empty() {
        return change::commit(sentinel, ChangeMembers::SetNodes(moved)).await;
    }

    // A sentinel that lost its disk has forgotten its votes, so it returns under a new id and the old one is retired.
    for (&lost, address) in membership.nodes().filter(|&(&id, _)| peers.is_down(id)) {
        let Some(card) = peers.card_at(address) else { continue };
        let wants_in = card.unattached.is_some_and(|unattached| unattached.peers.contains(&sentinel.id));
        if wants_in || membership.membership().non_write_voter_ids().any(|learner| learner == card.id) {
            tracing::warn!("the sentinel at {address} has returned without its data, and rejoins as a new member");
            return change::swap(sentinel, Some(lost), Some((card.id, address.clone()))).await;
        }
    }
    Ok(())
}
