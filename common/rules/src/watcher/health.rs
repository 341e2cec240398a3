//! Which nodes are down: in this sentinel's own view (SDOWN), and in that of a majority (ODOWN).

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::time::Duration;

use picket_protocol::control::{Fault, NodeStatus, Opinion, Report};
use picket_protocol::topology::{Address, Cause, Incarnation, NodeId, RunId, Sentinel, SentinelId, Topology};

use super::TICK;
use crate::{Policy, millis};

/// How long an opinion counts.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// A longer gap between two readings of the clock means that this sentinel was not running.
const OWN_STALL: Duration = Duration::from_millis(250);

/// A node that answers every ping is silent for one tick at a time. This long a silence means that one went missing.
const MISSED_ANSWER: Duration = Duration::from_millis(180);
/// For how long that makes the node erratic.
const ERRATIC_FOR: Duration = Duration::from_secs(3);

pub(super) struct Health {
    id: SentinelId,
    now: Duration,
    contacts: BTreeMap<NodeId, Contact>,
    peers: BTreeMap<SentinelId, Peer>,
    last_opinion: Opinion,
}

/// What is known of a node's registered run.
#[derive(Default)]
struct Contact {
    run: RunId,
    heard: Duration,
    /// Proof, since it was last heard, that the run is over.
    ended: Option<Cause>,
    suspicion: Option<Cause>,
    erratic_until: Duration,
    report: Option<Report>,
    clock_skew_ms: i64,
}

struct Peer {
    heard: Duration,
    down: BTreeMap<Incarnation, Cause>,
    erratic: Vec<Incarnation>,
    relays: BTreeSet<NodeId>,
}

impl Health {
    pub fn new(id: SentinelId, now: Duration) -> Self {
        Self { id, now, contacts: BTreeMap::new(), peers: BTreeMap::new(), last_opinion: Opinion::default() }
    }

    /// Moves the clock on. Time in which this sentinel could not listen is not held against anyone.
    pub fn advance(&mut self, now: Duration) {
        let gap = now.saturating_sub(self.now);
        if gap > OWN_STALL {
            self.contacts.values_mut().for_each(|contact| contact.heard += gap - TICK);
        }
        self.now += gap;
    }

    /// Returns whether this is news.
    pub fn refused(&mut self, topology: &Topology, node: NodeId) -> bool {
        self.contact(topology, node).is_some_and(|contact| contact.ended.replace(Cause::Refused).is_none())
    }

    /// Returns whether this is news.
    pub fn heard(&mut self, topology: &Topology, link: NodeId, report: Report, unix_ms: u64) -> bool {
        let now = self.now;
        let Some(contact) = self.contact(topology, link) else { return false };
        if (report.node, report.run) != (link, contact.run) {
            return contact.ended.replace(Cause::Restarted).is_none();
        }
        contact.note_silence(now);
        (contact.heard, contact.ended) = (now, None);
        contact.clock_skew_ms = report.vitals.clock_ms.wrapping_sub(unix_ms).cast_signed();
        contact.keep(report) || contact.suspicion.is_some()
    }

    /// Returns whether this is news.
    pub fn weigh(&mut self, topology: &Topology, Opinion { from, down, causes, erratic, relayed }: Opinion) -> bool {
        let down = down.into_iter().zip(causes.into_iter().chain(iter::repeat(Cause::Silent))).collect();
        let relays = relayed.iter().map(|report| report.node).collect();
        let mut is_news =
            self.peer(from).is_none_or(|peer| (&peer.down, &peer.erratic, &peer.relays) != (&down, &erratic, &relays));
        self.peers.insert(from, Peer { heard: self.now, down, erratic, relays });
        for report in relayed {
            if let Some(contact) = self.contact(topology, report.node).filter(|contact| contact.run == report.run) {
                is_news |= contact.keep(report);
            }
        }
        is_news
    }

    /// Updates the suspicions, and returns when silence would next add one.
    pub fn judge(&mut self, topology: &Topology) -> Duration {
        let now = self.now;
        let mut next = Duration::MAX;
        self.contacts.retain(|id, _| topology.nodes.contains_key(id));
        for &id in topology.nodes.keys() {
            let Some(contact) = self.contact(topology, id) else { continue };
            let policy = Policy::of(topology, topology.shard_of(id));
            let deadline = contact.heard + policy.down_after;
            contact.note_silence(now);
            contact.suspicion = contact.ended.or((now >= deadline).then_some(Cause::Silent));
            contact.suspicion = contact.suspicion.or_else(|| contact.stall(policy));
            if contact.suspicion.is_none() {
                next = next.min(deadline);
            }
        }
        next
    }

    /// What to tell the other sentinels, if it has changed or is `due`.
    pub fn opinion(&mut self, leader: Option<SentinelId>, due: bool) -> Option<Opinion> {
        let suspects =
            self.contacts.iter().filter_map(|(&node, it)| Some((Incarnation { node, run: it.run }, it.suspicion?)));
        let (down, causes) = suspects.unzip();
        let hidden_from_leader =
            leader.and_then(|leader| self.peer(leader)).into_iter().flat_map(|peer| peer.down.keys());
        let relayed = hidden_from_leader.filter_map(|who| self.direct_report(who.node)).cloned().collect();
        let erratic = self.contacts.iter().filter(|(_, contact)| self.now < contact.erratic_until);
        let erratic = erratic.map(|(&node, contact)| Incarnation { node, run: contact.run }).collect();
        let opinion = Opinion { from: self.id, down, causes, erratic, relayed };
        (due || opinion != self.last_opinion).then(|| {
            self.last_opinion = opinion.clone();
            opinion
        })
    }

    /// The sentinels that hold a node to be down, if they are a majority.
    pub fn agreement(&self, members: &[Sentinel], who: Incarnation) -> Option<Vec<Address>> {
        let agrees = |id| match id == self.id {
            true => self.suspicion(who.node).is_some(),
            false => self.peer(id).is_some_and(|peer| peer.down.contains_key(&who)),
        };
        is_majority(members, agrees).then(|| voters(members, agrees).map(|voter| voter.address.clone()).collect())
    }

    /// Whether a majority finds a node erratic, or down.
    pub fn is_unreliable(&self, members: &[Sentinel], who: Incarnation) -> bool {
        let agrees = |id| match id == self.id {
            true => {
                self.contacts.get(&who.node).is_some_and(|it| it.suspicion.is_some() || self.now < it.erratic_until)
            }
            false => self.peer(id).is_some_and(|peer| peer.down.contains_key(&who) || peer.erratic.contains(&who)),
        };
        is_majority(members, agrees)
    }

    pub fn hears_majority(&self, members: &[Sentinel]) -> bool {
        is_majority(members, |id| id == self.id || self.peer(id).is_some())
    }

    pub fn suspicion(&self, node: NodeId) -> Option<Cause> {
        self.contacts.get(&node)?.suspicion
    }

    /// Why a node is held to be down. The others may have seen it go before this sentinel has.
    pub fn cause(&self, node: NodeId) -> Cause {
        let mut theirs = self.peers.keys().filter_map(|&id| self.peer(id)).flat_map(|peer| &peer.down);
        self.suspicion(node).or_else(|| Some(*theirs.find(|(who, _)| who.node == node)?.1)).unwrap_or(Cause::Silent)
    }

    pub fn silence(&self, node: NodeId) -> Duration {
        self.contacts.get(&node).map_or(Duration::ZERO, |contact| self.now.saturating_sub(contact.heard))
    }

    pub fn report(&self, node: NodeId) -> Option<&Report> {
        self.contacts.get(&node)?.report.as_ref()
    }

    /// The report of a node that answers this sentinel.
    pub fn direct_report(&self, node: NodeId) -> Option<&Report> {
        self.report(node).filter(|_| self.suspicion(node).is_none())
    }

    /// The report of a node that answers this sentinel, or one that relays for it.
    pub fn live_report(&self, node: NodeId) -> Option<&Report> {
        self.report(node).filter(|_| self.may_answer(node))
    }

    /// Whether there is no reason yet to stop waiting for a node.
    pub fn may_answer(&self, node: NodeId) -> bool {
        let mut peers = self.peers.keys().filter_map(|&id| self.peer(id));
        self.suspicion(node).is_none() || peers.any(|peer| peer.relays.contains(&node))
    }

    pub fn status(&self, node: NodeId) -> NodeStatus {
        NodeStatus {
            suspected: self.suspicion(node),
            silent_ms: millis(self.silence(node)),
            clock_skew_ms: self.contacts.get(&node).map_or(0, |contact| contact.clock_skew_ms),
            report: self.report(node).cloned(),
        }
    }

    fn peer(&self, id: SentinelId) -> Option<&Peer> {
        self.peers.get(&id).filter(|peer| self.now < peer.heard + FRESH_FOR)
    }

    /// A new run starts with a clean record.
    fn contact(&mut self, topology: &Topology, node: NodeId) -> Option<&mut Contact> {
        let run = topology.nodes.get(&node)?.profile.run;
        let heard = self.now;
        let fresh = || Contact { run, heard, ..Contact::default() };
        let contact = self.contacts.entry(node).or_insert_with(fresh);
        if contact.run != run {
            *contact = fresh();
        }
        Some(contact)
    }
}

impl Contact {
    fn note_silence(&mut self, now: Duration) {
        if self.report.is_some() && now >= self.heard + MISSED_ANSWER {
            self.erratic_until = now + ERRATIC_FOR;
        }
    }

    /// Why a node that answers pings does no work.
    fn stall(&self, policy: Policy) -> Option<Cause> {
        let vitals = &self.report.as_ref()?.vitals;
        if vitals.faults.contains(&Fault::DiskHung) {
            return Some(Cause::DiskFault);
        }
        (vitals.stalled_ms >= millis(policy.busy_after)).then_some(Cause::Wedged)
    }

    /// Keeps the newer report, and returns whether the node's standing has changed.
    fn keep(&mut self, report: Report) -> bool {
        if self.report.as_ref().is_some_and(|kept| kept.serial >= report.serial) {
            return false;
        }
        let is_news = self.report.as_ref().is_none_or(|kept| kept.role_state != report.role_state);
        self.report = Some(report);
        is_news
    }
}

fn voters(members: &[Sentinel], agrees: impl Fn(SentinelId) -> bool) -> impl Iterator<Item = &Sentinel> {
    members.iter().filter(move |member| member.voter && agrees(member.id))
}

fn is_majority(members: &[Sentinel], agrees: impl Fn(SentinelId) -> bool) -> bool {
    2 * voters(members, agrees).count() > voters(members, |_| true).count()
}
