//! A primary's replicas: whom its replies wait for, the lease that they grant, and its wishes for the in-sync set.
//!
//! Whoever is in the committed set, or could get there through a proposal that was already made, is counted. So a
//! replica is counted before it is proposed, and until its removal has committed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use picket_protocol::control::{Proposal, ReplicaLag};
use picket_protocol::topology::{Incarnation, Shard, Topology};

use super::pace::{Applying, RoundTrip};
use super::{Ack, LogState, Order, PRIMARY_TICK};
use crate::lease::{self, Lease};
use crate::millis;

/// How long a replica may keep the lease lapsed.
const LAPSE_GRACE: Duration = Duration::from_millis(300);
/// How many prompt acknowledgements in a row admit a replica.
const PROMPT_ACKS: u32 = 3;
/// How long a replica stays out after its first eviction. It doubles with each further one.
const FIRST_BAN: Duration = Duration::from_millis(250);
const LONGEST_BAN: Duration = Duration::from_secs(16);
/// A replica that has been out of trouble for this long starts afresh.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct InSyncTracker {
    followers: BTreeMap<Incarnation, Follower>,
    counted: BTreeSet<Incarnation>,
    /// Those named in any proposal against `revision` that are not in that revision.
    offered: BTreeSet<Incarnation>,
    revision: u64,
    proposal: Option<Proposal>,
    /// Those in the committed set whose links are closed or silent.
    unheard: Vec<Incarnation>,
    /// Since when this primary has been running without a stall of its own.
    awake_since: Duration,
    reviewed: Duration,
    /// What the gate was last told.
    ordered: (Option<Order>, Lease),
}

/// A replica that has acknowledged something in this epoch.
#[derive(Default)]
struct Follower {
    acked: u64,
    applying: Applying,
    has_disk_fault: bool,
    round_trip: RoundTrip,
    lease_length: Duration,
    lease_ends: Duration,
    is_linked: bool,
    /// A time and the log's end then, which it has not reached yet.
    probe: Option<(Duration, u64)>,
    prompt_acks: u32,
    admission: Admission,
    ban: Duration,
    banned_until: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Admission {
    #[default]
    None,
    /// The gate is being told to count it.
    Begun,
    /// It holds all that was ever released once it has applied the log up to this offset.
    Counted(u64),
}

impl InSyncTracker {
    pub fn new(now: Duration) -> Self {
        Self {
            followers: Default::default(),
            counted: BTreeSet::new(),
            offered: BTreeSet::new(),
            revision: 0,
            proposal: None,
            unheard: Vec::new(),
            awake_since: now,
            reviewed: now,
            ordered: (None, Lease::NONE),
        }
    }

    pub fn acked(&mut self, now: Duration, ack: Ack) {
        let Ack { replica, offset, heartbeat_sent, lease_length, .. } = ack;
        let follower = self.followers.entry(replica).or_default();
        follower.applying.note(&ack);
        follower.has_disk_fault = ack.has_disk_fault;
        follower.round_trip.note(now.saturating_sub(heartbeat_sent));
        follower.lease_length = lease_length;
        (follower.acked, follower.is_linked) = (offset, true);
        follower.lease_ends = follower.lease_ends.max(lease::granted(heartbeat_sent, lease_length));
        let trails = follower.probe.is_some_and(|(at, _)| now > at + lease_length * 3 / 4);
        follower.probe.take_if(|&mut (_, end)| offset >= end);
        if trails || now > heartbeat_sent + lease_length / 2 {
            follower.prompt_acks = 0;
        } else if follower.probe.is_none() {
            follower.prompt_acks = follower.prompt_acks.saturating_add(1);
        }
    }

    pub fn closed(&mut self, replica: Incarnation) {
        if let Some(follower) = self.followers.get_mut(&replica) {
            (follower.is_linked, follower.prompt_acks) = (false, 0);
        }
    }

    /// Decides who is counted and what is proposed. `may_admit` is false when a proposal could not be taken back.
    ///
    /// A replica stays in the set for as long as it is heard and does its work. One outside it gets in by three steps:
    /// the gate counts it, so that no later reply is released without it; it applies all that was released before; it
    /// is proposed. It is counted from then on, until a later revision shows that the proposal can no longer commit.
    pub fn review(&mut self, now: Duration, topology: &Topology, shard: &Shard, log: LogState, may_admit: bool) {
        if now > self.reviewed + 3 * PRIMARY_TICK {
            self.awake_since = now;
        }
        self.reviewed = now;
        if self.revision != shard.in_sync.revision {
            (self.revision, self.proposal) = (shard.in_sync.revision, None);
            self.offered.clear();
        }
        let is_eligible = |who: Incarnation| {
            shard.members.contains(&who.node)
                && topology.is_current(who)
                && topology.nodes[&who.node].profile.priority != 0
        };
        let committed: BTreeSet<_> = shard.in_sync.incarnations().filter(|who| who.node != shard.primary).collect();
        let is_fit = |&who: &Incarnation| is_eligible(who) && self.followers.get(&who).is_none_or(Follower::is_working);
        let is_heard = |&who: &Incarnation| self.is_heard(now, who, topology.nodes[&who.node].down);
        let (mut wanted, unheard): (BTreeSet<_>, BTreeSet<_>) =
            committed.iter().copied().filter(is_fit).partition(is_heard);
        self.unheard = unheard.into_iter().collect();
        let mut counted = &committed | &self.offered;

        self.followers.retain(|&who, follower| follower.is_linked || topology.is_current(who));
        for (&who, follower) in &mut self.followers {
            follower.probe.get_or_insert((now, log.end));
            let is_candidate = !committed.contains(&who) && is_eligible(who);
            let may_begin = may_admit && !self.counted.contains(&who);
            follower.admission = if is_candidate { follower.admit(now, log.end, may_begin) } else { Admission::None };
            if follower.admission != Admission::None {
                counted.insert(who);
            }
            if matches!(follower.admission, Admission::Counted(mark) if follower.applying.is_prompt_at(mark)) {
                wanted.insert(who);
                self.offered.insert(who);
            }
            if self.counted.contains(&who) && !counted.contains(&who) {
                follower.evict(now);
            }
        }
        self.counted = counted;

        let is_floor_old = shard.in_sync.floor.epoch < shard.epoch && log.durable.epoch == shard.epoch;
        let replicas: Vec<_> = wanted.iter().copied().collect();
        if wanted == committed && self.offered.is_empty() && !is_floor_old {
            self.proposal = None;
        } else if self.proposal.as_ref().is_none_or(|made| made.replicas != replicas) {
            // A log that was adopted from other sentinels has their epochs, which may be higher than any of ours.
            let floor = if log.durable.epoch <= shard.epoch { log.durable } else { shard.in_sync.floor };
            self.proposal = Some(Proposal { epoch: shard.epoch, revision: self.revision, replicas, floor });
        }
    }

    /// Tells the gate what has changed, and returns whether the lease holds.
    pub fn enforce(&mut self, now: Duration, shard: &Shard, may_serve: bool, orders: &mut Vec<Order>) -> bool {
        let sync_claims = shard.members.len() > 1 && shard.in_sync.members.len() == 1;
        let count = Order::Count { replicas: self.counted.iter().copied().collect(), sync_claims };
        if self.ordered.0.as_ref() != Some(&count) {
            self.ordered.0 = Some(count.clone());
            orders.push(count);
        }
        let granted = |who| self.followers.get(who).map_or(Lease::NONE, |follower| Lease::Until(follower.lease_ends));
        let lease = self.counted.iter().map(granted).min().unwrap_or(Lease::Unlimited);
        let lease = if may_serve { lease } else { Lease::NONE };
        if lease != self.ordered.1 {
            self.ordered.1 = lease;
            orders.push(Order::Lease(lease));
        }
        lease.holds(now)
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()
    }

    pub fn unheard(&self) -> &[Incarnation] {
        &self.unheard
    }

    pub fn lags(&self, now: Duration, end: u64) -> Vec<ReplicaLag> {
        let lag = |(who, follower): (&Incarnation, &Follower)| ReplicaLag {
            node: who.node,
            ms: millis(follower.receive_delay(now).max(follower.applying.delay)),
            bytes: end.saturating_sub(follower.applying.applied),
            round_trip_us: follower.round_trip.get().as_micros() as u64,
            lease_ms: millis(follower.lease_length),
        };
        self.followers.iter().filter(|(_, follower)| follower.is_linked).map(lag).collect()
    }

    fn is_heard(&self, now: Duration, who: Incarnation, is_down: bool) -> bool {
        let follower = self.followers.get(&who);
        let lease_ends = follower.map_or(Duration::ZERO, |follower| follower.lease_ends);
        let grace_ends = if is_down { lease_ends } else { lease_ends.max(self.awake_since) + LAPSE_GRACE };
        follower.is_none_or(|follower| follower.is_linked) && now < grace_ends
    }
}

impl Follower {
    fn is_working(&self) -> bool {
        !self.has_disk_fault && self.applying.keeps_up()
    }

    fn receive_delay(&self, now: Duration) -> Duration {
        self.probe.filter(|&(_, end)| self.acked < end).map_or(Duration::ZERO, |(at, _)| now.saturating_sub(at))
    }

    /// The next stage on its way into the set.
    fn admit(&self, now: Duration, end: u64, may_begin: bool) -> Admission {
        let has_earned_it = self.prompt_acks >= PROMPT_ACKS && self.applying.is_prompt() && now >= self.banned_until;
        match self.admission {
            _ if !self.is_linked || now >= self.lease_ends || !self.is_working() => Admission::None,
            Admission::None if may_begin && has_earned_it => Admission::Begun,
            Admission::Begun => Admission::Counted(end),
            unchanged => unchanged,
        }
    }

    fn evict(&mut self, now: Duration) {
        let is_forgiven = now > self.banned_until + FORGIVEN_AFTER;
        self.ban = if is_forgiven { FIRST_BAN } else { (2 * self.ban).clamp(FIRST_BAN, LONGEST_BAN) };
        (self.banned_until, self.prompt_acks) = (now + self.ban, 0);
    }
}
