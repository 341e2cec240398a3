//! Who may be promoted.
//!
//! A winner needs *grounds*: a fenced member whose log provably holds everything that was acknowledged. The winner is
//! then that member, or one whose position is higher and whose log therefore holds the same and more.

use std::cmp::Reverse;

use picket_protocol::control::{Fenced, Wait};
use picket_protocol::topology::{Cause, Node, Position, Shard, Succession, Topology};

use super::health::Health;
use crate::Policy;
use crate::state::{Grounds, Promotion};

pub(super) struct Choice {
    pub promotion: Promotion,
    /// False while a member that could improve on it may still report.
    pub is_final: bool,
}

/// One member's part in an election.
struct Ballot<'a> {
    node: &'a Node,
    fenced: Option<Fenced>,
    may_answer: bool,
    /// In the in-sync set, in this run or an earlier one.
    is_seated: bool,
    /// Seated in this run.
    is_in_sync: bool,
    is_last_primary: bool,
    is_newcomer: bool,
    has_keys: bool,
}

struct Count<'a> {
    shard: &'a Shard,
    ballots: Vec<Ballot<'a>>,
}

pub(super) fn elect(topology: &Topology, shard: &Shard, health: &Health) -> Result<Choice, Wait> {
    let ballot = |id| Ballot {
        node: &topology.nodes[id],
        fenced: health.live_report(*id).and_then(|report| report.role_state.fenced).filter(|f| f.epoch == shard.epoch),
        may_answer: health.may_answer(*id) && !topology.nodes[id].down,
        is_seated: shard.in_sync.members.contains_key(id),
        is_in_sync: topology.is_in_sync(*id),
        is_last_primary: shard.primary == *id,
        is_newcomer: shard.newcomers.contains(id),
        has_keys: health.live_report(*id).is_some_and(|report| report.vitals.keys > 0),
    };
    let mut count = Count { shard, ballots: shard.members.iter().map(ballot).collect() };
    if shard.election.as_ref().is_some_and(|election| election.cause == Cause::PacketLoss) {
        count.pass_over_last_primary();
    }
    let by_policy = || Policy::of(topology, Some(shard)).accept_loss.then(|| count.best_there_is()).flatten();
    let safely = || count.among_in_sync().or_else(|| count.after_restarts()).or_else(|| count.afresh());

    let forced = shard.election.as_ref().and_then(|election| election.forced);
    match count.ballots.iter().find(|ballot| Some(ballot.node.profile.id) == forced && ballot.may_answer) {
        Some(chosen) => chosen.fenced.map(|_| count.choose(chosen, Grounds::LossAccepted, Ballot::is_awaited)),
        None => safely().or_else(by_policy),
    }
    .ok_or_else(|| count.wait())
}

impl<'a> Count<'a> {
    /// Treats it as cut off, for as long as an in-sync replica could take over. Its log is the longest, so it would win.
    fn pass_over_last_primary(&mut self) {
        let could_succeed = |it: &Ballot| it.is_in_sync && !it.is_last_primary && (it.is_whole() || it.is_awaited());
        if self.ballots.iter().any(could_succeed) {
            self.ballots.retain(|ballot| !ballot.is_last_primary);
        }
    }

    /// A member that is still in sync has every acknowledged write, and its last acknowledgement ends the old lease.
    fn among_in_sync(&self) -> Option<Choice> {
        self.best(|ballot| ballot.is_in_sync)?;
        let winner = self.best(|ballot| ballot.is_in_sync || ballot.is_last_primary)?;
        Some(self.choose(winner, Grounds::InSync, |ballot| ballot.is_in_sync && ballot.is_awaited()))
    }

    /// The last primary's process is gone, so no lease is left. What remains is on disk.
    fn after_restarts(&self) -> Option<Choice> {
        let set = &self.shard.in_sync;
        let is_plausible = |ballot: &&Ballot| ballot.position() >= set.floor && ballot.position() > Position::START;
        let complete_log = |ballot: &Ballot| ballot.is_last_primary && Some(ballot.node.profile.lineage) == set.lineage;
        let grounds = if self.best(complete_log).filter(is_plausible).is_some() {
            Grounds::CompleteLog
        } else if self.ballots.iter().filter(|ballot| ballot.is_seated).all(Ballot::is_back) {
            self.best(|ballot| ballot.is_seated).filter(is_plausible)?;
            Grounds::AllBack
        } else {
            return None;
        };
        let winner = self.longer_branch(self.best(Ballot::is_eligible)?);
        Some(self.choose(winner, grounds, |ballot| ballot.is_awaited() || ballot.is_seated && !ballot.is_back()))
    }

    /// Restored sentinels may have elected a stale member before they learned of the epochs that they had lost. The
    /// history has then forked, and the later epoch proves nothing. The branch with more writes is kept, and the members
    /// of the other set theirs aside.
    fn longer_branch<'b>(&'b self, latest: &'b Ballot<'a>) -> &'b Ballot<'a> {
        let is_rewound = self.shard.is_electing_after_rewind();
        let was_lost = |epoch| self.shard.terms.iter().any(|term| term.was_lost && term.epoch == epoch);
        let lost = self.best(|ballot| is_rewound && ballot.is_eligible() && was_lost(ballot.position().epoch));
        lost.filter(|lost| lost.position().offset > latest.position().offset).unwrap_or(latest)
    }

    /// No member has anything, and none was meant to.
    fn afresh(&self) -> Option<Choice> {
        let is_empty = self.ballots.iter().all(|ballot| ballot.is_back() && ballot.position() == Position::START);
        let is_unused = self.shard.in_sync.floor == Position::START && self.best(|ballot| ballot.is_seated).is_some();
        let winner = self.best(|ballot| ballot.is_seated || ballot.node.profile.priority != 0)?;
        (is_empty && (self.is_cache() || is_unused)).then(|| self.choose(winner, Grounds::NothingLeft, |_| false))
    }

    fn best_there_is(&self) -> Option<Choice> {
        let is_blank = |ballot: &Ballot| ballot.position() == Position::START && ballot.node.profile.priority != 0;
        let winner = self.best(|ballot| ballot.is_eligible() || is_blank(ballot))?;
        Some(self.choose(winner, Grounds::LossAccepted, Ballot::is_awaited))
    }

    fn best(&self, among: impl Fn(&Ballot<'a>) -> bool) -> Option<&Ballot<'a>> {
        self.ballots.iter().filter(|ballot| ballot.is_whole() && among(ballot)).max_by_key(|ballot| {
            let profile = &ballot.node.profile;
            let preference = (profile.priority != 0, Reverse(profile.priority), Reverse(profile.id));
            // Without a log on disk, a member may still have loaded a snapshot.
            let has_snapshot = ballot.position() == Position::START && ballot.has_keys;
            // What a replica did on its own, a flush perhaps, would reach every other copy.
            let role_state = (ballot.is_in_sync, ballot.is_last_primary, !ballot.has_run_alone(), ballot.is_seated);
            (ballot.position(), has_snapshot, role_state, preference)
        })
    }

    fn choose(&self, winner: &Ballot, grounds: Grounds, is_missed: impl Fn(&Ballot<'a>) -> bool) -> Choice {
        let stays_in_sync = |ballot: &&Ballot| {
            let is_alike = ballot.position() == winner.position() && !ballot.has_run_alone();
            let has_it_all = ballot.is_in_sync && grounds == Grounds::InSync || is_alike;
            ballot.is_seated && ballot.is_whole() && has_it_all && ballot.node.profile.id != winner.node.profile.id
        };
        let promotion = Promotion {
            winner: winner.node.profile.incarnation(),
            position: winner.position(),
            replicas: self
                .ballots
                .iter()
                .filter(stays_in_sync)
                .map(|ballot| ballot.node.profile.incarnation())
                .collect(),
            succession: if winner.is_seated { Succession::Elected } else { Succession::Appointed },
            grounds,
        };
        Choice { promotion, is_final: !self.ballots.iter().any(is_missed) }
    }

    fn wait(&self) -> Wait {
        if self.ballots.iter().any(Ballot::is_awaited) {
            return Wait::Fencing;
        }
        let absent = self.ballots.iter().filter(|ballot| !ballot.is_back() && (ballot.is_seated || self.is_cache()));
        let nodes: Vec<_> = absent.map(|ballot| ballot.node.profile.address.clone()).collect();
        if nodes.is_empty() { Wait::Stale } else { Wait::Missing { nodes } }
    }

    fn is_cache(&self) -> bool {
        self.ballots.iter().all(|ballot| !ballot.node.profile.persistent)
    }
}

impl Ballot<'_> {
    fn is_whole(&self) -> bool {
        self.fenced.is_some_and(|fenced| fenced.whole)
    }

    fn has_run_alone(&self) -> bool {
        self.fenced.is_some_and(|fenced| fenced.has_run_alone)
    }

    fn position(&self) -> Position {
        self.fenced.filter(|fenced| fenced.whole).map_or(Position::START, |fenced| fenced.position)
    }

    fn is_awaited(&self) -> bool {
        self.fenced.is_none() && self.may_answer
    }

    /// A member whose address an empty node has taken is back, with nothing.
    fn is_back(&self) -> bool {
        self.fenced.is_some() || self.node.retired
    }

    fn is_eligible(&self) -> bool {
        self.is_seated || !self.is_newcomer && self.node.profile.priority != 0
    }
}
