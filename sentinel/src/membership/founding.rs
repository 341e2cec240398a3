//! The first start: how sentinels with empty data folders become one set, and never two.
//!
//! A set is founded only when every sentinel of `--peers` answers, none belongs to a set, and all of them list the same
//! sentinels. A majority would not do: two that had lost their disks would found a rival to the set of the third.
//! Nor is one founded at the address of a running set's member, whose `--peers` may date from before that set grew.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use picket_protocol::control::Refusal;
use picket_protocol::topology::{Address, SentinelId};

use crate::peers::{Card, Unattached};
use crate::{Sentinel, raft};

const RETRY_PERIOD: Duration = Duration::from_millis(20);

/// Sentinels that start together are not complained about.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Why a sentinel cannot found a set.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Obstacle {
    #[error("waiting for the sentinel at {0}; the first start needs every sentinel of --peers, with the same secret")]
    Absent(Address),
    #[error("none of --peers leads to this sentinel; list its own address too")]
    NotListed,
    #[error("the sentinel at {0} has other --peers, or cannot reach them all; give every sentinel the same list")]
    Disagrees(Address),
    #[error(
        "waiting to be admitted by the sentinel at {0} and its fellows; unless this one has the address of a lost \
         member, run `cluster-cli sentinel add`"
    )]
    Established(Address),
    #[error(
        "a running set of sentinels has a member at this address; list them in --peers to rejoin them, or take the \
         address out of their set with `cluster-cli sentinel remove`"
    )]
    Expected,
    #[error("the sentinels at {0} and {1} were started on copies of one folder; give each an empty --dir")]
    Copies(Address, Address),
}

/// Returns once this sentinel belongs to a set.
pub(super) async fn attach(sentinel: &Sentinel) {
    let began = Instant::now();
    let mut last_complaint = None;
    while !raft::is_attached(&sentinel.raft) {
        // Three or more that have all lost their disks are too rare to delay every first start for.
        let would_know = sentinel.peers.seeds().len() >= 3 || sentinel.peers.has_had_time_to_be_called();
        match prospects(sentinel) {
            Ok(founders) if would_know && founders.keys().next() == Some(&sentinel.id) => {
                if let Err(error) = sentinel.raft.initialize(founders).await {
                    tracing::debug!("cannot found the set of sentinels: {error}");
                }
            }
            Err(obstacle) if began.elapsed() > QUIET_PERIOD && last_complaint.as_ref() != Some(&obstacle) => {
                tracing::warn!("{obstacle}");
                last_complaint = Some(obstacle);
            }
            _ => {}
        }
        tokio::time::sleep(RETRY_PERIOD).await;
    }
    sentinel.peers.attach();
}

/// The refusal of a sentinel that has no leader, with what keeps it out of a set, if anything does.
pub fn why_leaderless(sentinel: &Sentinel) -> Refusal {
    match prospects(sentinel) {
        Err(obstacle) if !raft::is_attached(&sentinel.raft) => Refusal::NotYet(obstacle.to_string()),
        _ => Refusal::NoLeader,
    }
}

fn prospects(sentinel: &Sentinel) -> Result<BTreeMap<SentinelId, Address>, Obstacle> {
    let peers = &sentinel.peers;
    let cards: Vec<_> = peers.seeds().iter().map(|seed| (seed.clone(), peers.card_at(seed))).collect();
    let founders = founders(sentinel.id, &cards)?;
    if peers.is_expected() { Err(Obstacle::Expected) } else { Ok(founders) }
}

/// The members of the set to be founded, given who answers at each of `--peers`. The lowest id does the founding.
fn founders(me: SentinelId, cards: &[(Address, Option<Card>)]) -> Result<BTreeMap<SentinelId, Address>, Obstacle> {
    let answering = || cards.iter().filter_map(|(address, card)| Some((address, card.as_ref()?)));
    if let Some((address, _)) = answering().find(|(_, card)| card.unattached.is_none()) {
        return Err(Obstacle::Established(address.clone()));
    }
    for (address, card) in answering() {
        if let Some((other, _)) = answering().find(|(_, other)| other.id == card.id && other.run != card.run) {
            return Err(Obstacle::Copies(address.clone(), other.clone()));
        }
    }
    if let Some((address, _)) = cards.iter().find(|(_, card)| card.is_none()) {
        return Err(Obstacle::Absent(address.clone()));
    }
    let founders: BTreeMap<_, _> = answering().map(|(address, card)| (card.id, address.clone())).collect();
    if !founders.contains_key(&me) {
        return Err(Obstacle::NotListed);
    }
    let agreed = Some(Unattached { peers: founders.keys().copied().collect(), complete: true });
    match answering().find(|(_, card)| card.unattached != agreed) {
        Some((address, _)) => Err(Obstacle::Disagrees(address.clone())),
        None => Ok(founders),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> Address {
        Address::new("host", port)
    }

    fn fresh(id: SentinelId, peers: &[SentinelId]) -> Option<Card> {
        let unattached = Unattached { peers: peers.iter().copied().collect(), complete: true };
        Some(Card { id, unattached: Some(unattached), ..Card::default() })
    }

    /// How sentinel 1 judges a list of itself, a like-minded 2 and `third`.
    fn with_third(third: Option<Card>) -> Result<usize, Obstacle> {
        let cards = [(at(1), fresh(1, &[1, 2, 3])), (at(2), fresh(2, &[1, 2, 3])), (at(3), third)];
        founders(1, &cards).map(|founders| founders.len())
    }

    #[test]
    fn a_set_is_founded_only_by_all_of_one_list() {
        assert_eq!(with_third(fresh(3, &[1, 2, 3])), Ok(3));
        assert_eq!(with_third(None), Err(Obstacle::Absent(at(3))));
        assert_eq!(with_third(fresh(3, &[3, 4, 5])), Err(Obstacle::Disagrees(at(3))));
        assert_eq!(with_third(Some(Card { id: 3, ..Card::default() })), Err(Obstacle::Established(at(3))));
        let copy = fresh(2, &[1, 2]).map(|card| Card { run: 7, ..card });
        assert_eq!(with_third(copy), Err(Obstacle::Copies(at(2), at(3))));
        assert_eq!(founders(1, &[(at(2), fresh(2, &[2]))]), Err(Obstacle::NotListed));
    }
}
