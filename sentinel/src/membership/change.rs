//! Adding, removing and replacing a sentinel, through Raft's own protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;
use picket_protocol::control::{Outcome, Refusal, Request};
use picket_protocol::topology::{self, Address, SentinelId};
use tokio::time::timeout;

use crate::sentinel::COMMIT_TIMEOUT;
use crate::{Sentinel, raft};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// An operator's request to change the members.
pub struct Change<'a> {
    leaving: Option<&'a Address>,
    joining: Option<&'a Address>,
    dry_run: bool,
}

impl<'a> Change<'a> {
    pub fn asked_by(request: &'a Request) -> Option<Self> {
        let (leaving, joining) = match request {
            Request::AddSentinel { address } => (None, Some(address)),
            Request::RemoveSentinel { address } => (Some(address), None),
            Request::ReplaceSentinel { old, new } => (Some(old), Some(new)),
            Request::DryRun(inner) => return Self::asked_by(inner).map(|change| Self { dry_run: true, ..change }),
            _ => return None,
        };
        Some(Self { leaving, joining, dry_run: false })
    }

    /// Only the leader may call this.
    pub async fn make(self, sentinel: &Sentinel) -> Outcome {
        let busy = |_| Refusal::NotYet("another change of sentinels is in progress".into());
        let _reforming = sentinel.reforming.try_lock().map_err(busy)?;
        let leaving = self.leaving.map(|address| member_at(sentinel, address)).transpose()?;
        let joining = match self.joining {
            Some(address) => Some((newcomer_at(sentinel, address).await?, address.clone())),
            None => None,
        };
        let joining_id = joining.as_ref().map(|&(id, _)| id);
        if leaving.is_some() && leaving == joining_id {
            return Err(Refusal::Invalid("a sentinel cannot replace itself".into()));
        }
        check_majority(sentinel, leaving, joining_id)?;
        if self.dry_run {
            return Ok(sentinel.done());
        }
        if leaving == Some(sentinel.id) && sentinel.pass_on_leadership().await {
            return Err(Refusal::NotYet("the sentinel to be removed is passing on its leadership".into()));
        }
        swap(sentinel, leaving, joining).await?;
        sentinel.wait_until_members_are_published().await;
        Ok(sentinel.done())
    }
}

/// Lets a newcomer catch up without a vote, and then changes the voters in one step.
pub(super) async fn swap(
    sentinel: &Sentinel,
    leaving: Option<SentinelId>,
    joining: Option<(SentinelId, Address)>,
) -> Result<(), Refusal> {
    let mut voters: BTreeSet<_> = raft::membership(&sentinel.raft).voter_ids().collect();
    let was_voter = leaving.is_some_and(|id| voters.remove(&id));
    if let Some((id, address)) = joining {
        commit(sentinel, ChangeMembers::AddNodes([(id, address.clone())].into())).await?;
        if !catches_up(sentinel, id).await {
            commit(sentinel, ChangeMembers::RemoveNodes([id].into())).await?;
            return Err(Refusal::Invalid(format!("the sentinel at {address} did not catch up; look at its log")));
        }
        voters.insert(id);
    }
    commit(sentinel, ChangeMembers::ReplaceAllVoters(voters)).await?;
    match leaving {
        Some(learner) if !was_voter => commit(sentinel, ChangeMembers::RemoveNodes([learner].into())).await,
        _ => Ok(()),
    }
}

pub(super) async fn commit(sentinel: &Sentinel, edit: ChangeMembers<SentinelId, Address>) -> Result<(), Refusal> {
    match timeout(COMMIT_TIMEOUT, sentinel.raft.change_membership(edit, false)).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(Refusal::Unknown),
    }
}

async fn catches_up(sentinel: &Sentinel, learner: SentinelId) -> bool {
    let goal = sentinel.image().applied;
    let wait = sentinel.raft.wait(Some(CATCH_UP_TIMEOUT));
    let settled = wait.metrics(
        |metrics| metrics.replication.as_ref().is_none_or(|matched| matched.get(&learner) >= Some(&goal)),
        "a learner to catch up, or this sentinel to lose the lead",
    );
    settled.await.is_ok_and(|metrics| metrics.replication.is_some())
}

fn member_at(sentinel: &Sentinel, address: &Address) -> Result<SentinelId, Refusal> {
    let member = sentinel.members().into_iter().find(|member| member.address == *address);
    let unknown =
        || Refusal::Invalid(format!("{address} is not one of the sentinels; `cluster-cli status` lists them"));
    member.map(|member| member.id).ok_or_else(unknown)
}

async fn newcomer_at(sentinel: &Sentinel, address: &Address) -> Result<SentinelId, Refusal> {
    let unreachable = |error| Refusal::NotYet(format!("cannot reach a sentinel at {address}: {error}"));
    let (_, card) = sentinel.peers.greet(address).await.map_err(unreachable)?;
    match sentinel.members().iter().find(|member| member.id == card.id) {
        Some(member) if member.voter => Err(Refusal::Invalid(format!("{address} is one of the sentinels already"))),
        None if card.unattached.is_none() => Err(Refusal::Invalid(format!(
            "the sentinel at {address} has belonged to a set before; start it with an empty --dir, and with these \
             sentinels and itself as --peers"
        ))),
        _ => Ok(card.id),
    }
}

/// Refuses a change after which the sentinels that are up could decide nothing.
fn check_majority(
    sentinel: &Sentinel,
    leaving: Option<SentinelId>,
    joining: Option<SentinelId>,
) -> Result<(), Refusal> {
    let staying: Vec<_> = raft::membership(&sentinel.raft).voter_ids().filter(|&id| Some(id) != leaving).collect();
    let voters = staying.len() + usize::from(joining.is_some());
    let is_lost =
        |member: &&topology::Sentinel| staying.contains(&member.id) && !sentinel.health_of(member).is_usable();
    let down = sentinel.members().iter().filter(is_lost).count();
    match voters {
        0 => Err(Refusal::Invalid("that is the last sentinel; add another first".into())),
        _ if 2 * down >= voters => Err(Refusal::Invalid(format!(
            "{down} of the {voters} sentinels would be down or unable to commit, which leaves no majority; \
             restart or replace those first"
        ))),
        _ => Ok(()),
    }
}
