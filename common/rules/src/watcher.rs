//! One sentinel's judgement: what it sees of the nodes and, if it leads, what it proposes.
//!
//! Feed it with [`Watcher::handle`]. Call [`Watcher::poll`] after each batch of events, after each change of the
//! [`State`], and at [`Watcher::next_poll`]. It keeps nothing that a successor would miss.

mod election;
mod health;
mod reconcile;
mod requests;

use std::collections::BTreeMap;
use std::time::Duration;

use picket_protocol::control::{Opinion, Outcome, Report, ToNode};
use picket_protocol::topology::{Address, Cause, ClusterId, NodeId, RunId, Sentinel, SentinelId, Topology};

use self::health::Health;
use self::reconcile::{Agenda, Reconciler};
use crate::{Command, State};

/// How often nodes are pinged and opinions are sent.
const TICK: Duration = Duration::from_millis(100);
/// A node that has been behind for this long is sent the topology by any sentinel that can reach it.
const RESEND_AFTER: Duration = Duration::from_millis(150);
/// Spaces the updates to nodes that a change does not concern, so that a burst of changes is sent as one.
const BYSTANDER_GAP_PER_NODE: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// A clock that never steps. All decisions use this one.
    pub uptime: Duration,
    pub unix_ms: u64,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The Raft group's leader or members have changed.
    Raft {
        leader: Option<SentinelId>,
        members: Vec<Sentinel>,
    },
    /// A control link to the node's address is open.
    Connected(NodeId),
    /// Nothing listens at the node's address.
    Refused(NodeId),
    /// `link` is the node that was dialled, which need not be the one that answers.
    Report {
        link: NodeId,
        report: Box<Report>,
    },
    Opinion(Opinion),
}

/// Any of these may be dropped.
#[derive(Clone, Debug)]
pub enum Action {
    Send(NodeId, ToNode),
    /// To the other sentinels.
    Broadcast(Opinion),
    /// To the local Raft node.
    Propose(Command),
}

/// How to answer a request.
#[derive(Clone, Debug)]
pub enum Handling {
    Answer(Outcome),
    /// With the outcome of applying this.
    Commit(Command),
    /// With whether this could be delivered.
    Enrol(Address, ToNode),
}

pub struct Watcher {
    id: SentinelId,
    /// The id that the cluster gets if this sentinel is the one to found it.
    fresh_cluster: ClusterId,
    leader: Option<SentinelId>,
    members: Vec<Sentinel>,
    health: Health,
    agenda: Agenda,
    feeds: BTreeMap<NodeId, Feed>,
    /// The version of the topology at the last poll, unless there has been news since.
    settled_at: Option<u64>,
    next_tick: Duration,
    next_poll: Duration,
    bystanders_due: Duration,
}

/// How far a node has been sent the topology.
#[derive(Default)]
struct Feed {
    greeted: Option<RunId>,
    sent: u64,
    /// An old version that the node has reported, and since when.
    behind_since: Option<(u64, Duration)>,
}

impl Watcher {
    pub fn new(id: SentinelId, fresh_cluster: ClusterId, now: Now) -> Self {
        Self {
            id,
            fresh_cluster,
            leader: None,
            members: Vec::new(),
            health: Health::new(id, now.uptime),
            agenda: Agenda::default(),
            feeds: BTreeMap::new(),
            settled_at: None,
            next_tick: now.uptime,
            next_poll: now.uptime,
            bystanders_due: now.uptime,
        }
    }

    pub fn handle(&mut self, now: Now, state: &State, event: Event) {
        self.health.advance(now.uptime);
        let is_news = match event {
            Event::Raft { leader, members } => {
                if leader != self.leader {
                    self.agenda = Agenda::default();
                }
                (self.leader, self.members) = (leader, members);
                true
            }
            Event::Connected(node) => {
                self.feeds.remove(&node);
                true
            }
            Event::Refused(node) => self.health.refused(&state.topology, node),
            Event::Report { link, report } => self.health.heard(&state.topology, link, *report, now.unix_ms),
            Event::Opinion(opinion) => self.health.weigh(&state.topology, opinion),
        };
        if is_news {
            self.settled_at = None;
        }
    }

    pub fn poll(&mut self, now: Now, state: &State) -> Vec<Action> {
        let topology = &state.topology;
        let mut actions = Vec::new();
        if self.settled_at == Some(topology.version) && now.uptime < self.next_poll {
            return actions;
        }
        let is_tick = now.uptime >= self.next_tick;
        if is_tick {
            self.next_tick = now.uptime + TICK;
        }
        self.health.advance(now.uptime);
        let next_suspicion = self.health.judge(topology);
        (self.settled_at, self.next_poll) = (Some(topology.version), self.next_tick.min(next_suspicion));

        actions.extend(self.health.opinion(self.leader, is_tick).map(Action::Broadcast));
        if self.is_leader() {
            let members = &self.members;
            let health = &self.health;
            let reconciler = Reconciler { now, state, members, health, agenda: &mut self.agenda, commands: Vec::new() };
            actions.extend(reconciler.run(self.fresh_cluster).into_iter().map(Action::Propose));
        }
        self.feed(now.uptime, topology, is_tick, &mut actions);
        actions
    }

    /// The uptime at which to poll, if nothing happens before.
    pub fn next_poll(&self) -> Duration {
        self.next_poll
    }

    /// Why this sentinel holds a node to be down (SDOWN), if it does.
    pub fn suspicion(&self, node: NodeId) -> Option<Cause> {
        self.health.suspicion(node)
    }

    /// The latest from the node's registered run.
    pub fn report(&self, node: NodeId) -> Option<&Report> {
        self.health.report(node)
    }

    fn is_leader(&self) -> bool {
        self.leader == Some(self.id)
    }

    /// Sends each node the topology if it lacks it, and otherwise its ping.
    fn feed(&mut self, now: Duration, topology: &Topology, is_tick: bool, actions: &mut Vec<Action>) {
        let is_leader = self.is_leader();
        let quorum = self.leader.is_some() && self.health.hears_majority(&self.members);
        let bystanders_are_due = now >= self.bystanders_due;
        self.feeds.retain(|id, _| topology.nodes.contains_key(id));
        for (&id, node) in &topology.nodes {
            let feed = self.feeds.entry(id).or_default();
            let run = node.profile.run;
            let is_stranger = feed.greeted != Some(run);
            if is_stranger {
                *feed = Feed { greeted: Some(run), ..Feed::default() };
            }
            if is_tick || is_stranger {
                actions.push(Action::Send(id, ToNode::Ping { run, quorum }));
            }
            let has = self.health.direct_report(id).map(|report| report.role_state.version);
            let Some(has) = has.filter(|&has| has < topology.version) else { continue };
            let stuck = feed.behind_since.filter(|&(version, _)| version == has).unwrap_or((has, now));
            feed.behind_since = Some(stuck);
            feed.sent = feed.sent.max(has);

            let changed = topology.shard_of(id).map_or(0, |shard| shard.version).max(node.version);
            let since = if is_tick && now >= stuck.1 + RESEND_AFTER {
                feed.behind_since = Some((has, now));
                has
            } else if !is_leader || feed.sent == topology.version {
                continue;
            } else if changed > feed.sent {
                feed.sent
            } else if bystanders_are_due {
                self.bystanders_due = now + BYSTANDER_GAP_PER_NODE * topology.nodes.len() as u32;
                feed.sent
            } else {
                self.next_poll = self.next_poll.min(self.bystanders_due);
                continue;
            };
            feed.sent = topology.version;
            actions.push(Action::Send(id, ToNode::Topology(Box::new(topology.update_since(since)))));
        }
    }
}
