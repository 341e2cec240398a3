//! The sentinels: the real [`Watcher`] and [`State`], over a model of Raft that keeps only Raft's guarantees.
//!
//! As with openraft, a leader that is cut off goes on believing that it leads, and what it proposed last may commit
//! under its successor.

use std::rc::Rc;
use std::time::Duration;

use picket_protocol::control::{Outcome, Refusal, Request, Status};
use picket_protocol::topology::{ClusterId, Sentinel};
use picket_rules::{Action, Command, Event, Handling, Now, State, Watcher};

use super::network::{Caller, Envelope, Message, Network, Timer, address_of, host_at, ms};
use super::promises::Promises;
use crate::kernel::tcp::{Payload, Segment};
use crate::kernel::{Place, START_UNIX_MS};

const ELECTION_TIMEOUT: Duration = ms(250);

pub struct Sentinels {
    pub committed: Rc<State>,
    pub leader: Option<usize>,
    processes: Vec<Option<Process>>,
    /// How long a sentinel takes to get round to what it has heard.
    reaction: Duration,
    leader_seen: Duration,
    /// Proposed, and neither committed nor lost yet.
    undecided: Vec<Command>,
}

struct Process {
    watcher: Watcher,
    state: Rc<State>,
    timer: Timer,
    leader: Option<usize>,
}

impl Sentinels {
    pub(super) fn new(count: usize, reaction: Duration) -> Self {
        Self {
            committed: Rc::default(),
            leader: None,
            processes: (0..count).map(|_| None).collect(),
            reaction,
            leader_seen: Duration::ZERO,
            undecided: Vec::new(),
        }
    }

    pub fn start(&mut self, index: usize, network: &mut Network) {
        if self.processes[index].is_none() {
            let timer = Timer::new(Place::Sentinel(index));
            let watcher = Watcher::new(index as u64, ClusterId(network.random_id()), now(&timer, network));
            self.processes[index] = Some(Process { watcher, state: self.committed.clone(), timer, leader: None });
            self.tell_leader(index, None, network);
        }
    }

    pub fn kill(&mut self, index: usize) {
        self.processes[index] = None;
        self.leader.take_if(|leader| *leader == index);
    }

    pub(super) fn restore(&mut self, state: Rc<State>) {
        (0..self.processes.len()).for_each(|index| self.kill(index));
        self.undecided.clear();
        self.committed = state;
    }

    /// Raft's own business: keeps or elects a leader, and brings the followers that it reaches up to date.
    pub(super) fn keep_order(&mut self, paused: &[Place], network: &mut Network, promises: &mut Promises) {
        let all = 0..self.processes.len();
        if self.leader.is_some_and(|leader| self.has_quorum(leader, paused, network)) {
            self.leader_seen = network.now;
        } else if network.now >= self.leader_seen + ELECTION_TIMEOUT {
            let candidates: Vec<_> = all.clone().filter(|&index| self.has_quorum(index, paused, network)).collect();
            self.leader = network.rng.choice(candidates);
        }
        let leader = self.leader.filter(|&leader| self.has_quorum(leader, paused, network));
        if let Some(leader) = leader {
            let survivors = network.rng.usize(..=self.undecided.len());
            for command in std::mem::take(&mut self.undecided).into_iter().take(survivors) {
                let _ = self.commit(leader, command, network, promises);
            }
        }
        for index in all.filter(|&index| !paused.contains(&Place::Sentinel(index))) {
            let Some(process) = &self.processes[index] else { continue };
            let heard = leader.filter(|&leader| network.is_open(Place::Sentinel(leader), Place::Sentinel(index)));
            if let Some(leader) = heard.filter(|_| !Rc::ptr_eq(&process.state, &self.committed)) {
                network.send(
                    Place::Sentinel(leader),
                    Place::Sentinel(index),
                    Message::Committed(self.committed.clone()),
                );
            }
            if heard != process.leader && (heard.is_some() || process.leader != Some(index)) {
                self.tell_leader(index, heard, network);
            }
        }
    }

    pub(super) fn receive(
        &mut self,
        envelope: Envelope,
        paused: &[Place],
        network: &mut Network,
        promises: &mut Promises,
    ) {
        let Envelope { from, to: Place::Sentinel(index), message } = envelope else { unreachable!("it is for a node") };
        match (&mut self.processes[index], message) {
            (_, Message::Segment(segment)) => self.serve_node(index, from, segment, network),
            (_, Message::Request(request, caller)) => self.request(index, *request, caller, network),
            (_, Message::Replicated(command, caller)) => {
                let outcome = if self.leader != Some(index) {
                    Err(Refusal::Unknown)
                } else if self.has_quorum(index, paused, network) {
                    self.commit(index, *command, network, promises)
                } else {
                    self.undecided.push(*command);
                    Err(Refusal::Unknown)
                };
                answer(index, caller, outcome, network);
            }
            (Some(process), Message::Wake) if process.timer.is_due(network) => self.poll(index, network),
            (Some(process), Message::Watch(event)) => {
                let now = now(&process.timer, network);
                process.watcher.handle(now, &process.state, event);
                process.timer.wake_by(now.uptime + self.reaction, network);
            }
            (Some(process), Message::Committed(state)) if state.topology.version >= process.state.topology.version => {
                process.state = state;
                process.timer.wake_by(process.timer.clock.read() + self.reaction, network);
            }
            _ => {}
        }
    }

    /// A sentinel's end of the link on which a node registers.
    fn serve_node(&mut self, index: usize, node: Place, segment: Segment, network: &mut Network) {
        let me = Place::Sentinel(index);
        match (segment.payload, segment.sender) {
            (Payload::Open(_), socket) => {
                let payload = if self.processes[index].is_some() { Payload::Accepted } else { Payload::Reset };
                network.answer(me, node, socket, payload);
            }
            (Payload::Message(request), Some(socket)) => {
                let request = request.downcast().expect("a node sends requests");
                self.request(index, *request, Some(Caller { place: node, socket }), network);
            }
            _ => {}
        }
    }

    fn request(&mut self, index: usize, request: Request, caller: Option<Caller>, network: &mut Network) {
        let Some(process) = &self.processes[index] else {
            return answer(index, caller, Err(Refusal::NoLeader), network);
        };
        if let Some(leader) = process.leader.filter(|&leader| leader != index) {
            let forwarded = Message::Request(Box::new(request), caller);
            return network.send(Place::Sentinel(index), Place::Sentinel(leader), forwarded);
        }
        match process.watcher.request(now(&process.timer, network), &process.state, request) {
            Handling::Commit(command) => propose(index, command, caller, network),
            Handling::Answer(outcome) => answer(index, caller, outcome, network),
            Handling::Enrol(..) => unreachable!("every node knows the sentinels"),
        }
    }

    /// An operator's request, with no delay on the way.
    pub(super) fn ask(&mut self, request: Request, network: &mut Network, promises: &mut Promises) -> Outcome {
        let leader = self.leader.ok_or(Refusal::NoLeader)?;
        let Process { watcher, state, timer, .. } = self.processes[leader].as_ref().expect("a leader runs");
        match watcher.request(now(timer, network), state, request) {
            Handling::Answer(outcome) => outcome,
            Handling::Commit(command) => self.commit(leader, command, network, promises),
            Handling::Enrol(..) => unreachable!("every node knows the sentinels"),
        }
    }

    /// What a sentinel knows, if it runs.
    pub(super) fn state_of(&self, index: usize) -> Option<&Rc<State>> {
        self.processes[index].as_ref().map(|process| &process.state)
    }

    pub fn status(&self) -> Option<Status> {
        self.processes[self.leader?].as_ref().map(|process| process.watcher.status(&process.state))
    }

    fn commit(&mut self, leader: usize, command: Command, network: &mut Network, promises: &mut Promises) -> Outcome {
        let mut state = (*self.committed).clone();
        let outcome = state.apply(command);
        if outcome.is_err() {
            assert_eq!(state, *self.committed, "a refused command changed the state");
            return outcome;
        }
        promises.committed(&self.committed, &state);
        self.committed = Rc::new(state);
        for index in 0..self.processes.len() {
            network.send(Place::Sentinel(leader), Place::Sentinel(index), Message::Committed(self.committed.clone()));
        }
        outcome
    }

    fn poll(&mut self, index: usize, network: &mut Network) {
        let count = self.processes.len();
        let me = Place::Sentinel(index);
        let Some(Process { watcher, state, timer, .. }) = &mut self.processes[index] else { return };
        timer.clear();
        for action in watcher.poll(now(timer, network), state) {
            match action {
                Action::Send(link, message) => {
                    let node = Place::Node(host_at(&state.topology.nodes[&link].profile.address));
                    network.send(me, node, Message::Control { link, message });
                }
                Action::Broadcast(opinion) => (0..count).filter(|&other| other != index).for_each(|other| {
                    network.send(me, Place::Sentinel(other), Message::Watch(Event::Opinion(opinion.clone())));
                }),
                Action::Propose(command) => propose(index, command, None, network),
            }
        }
        timer.wake_by(watcher.next_poll(), network);
    }

    fn tell_leader(&mut self, index: usize, leader: Option<usize>, network: &mut Network) {
        let member = |id| Sentinel { id, address: address_of(Place::Sentinel(id as usize)), voter: true };
        let members = (0..self.processes.len() as u64).map(member).collect();
        let Some(process) = &mut self.processes[index] else { return };
        let now = now(&process.timer, network);
        process.leader = leader;
        process.watcher.handle(now, &process.state, Event::Raft { leader: leader.map(|index| index as u64), members });
        process.timer.wake_by(now.uptime, network);
    }

    fn has_quorum(&self, index: usize, paused: &[Place], network: &Network) -> bool {
        let runs = |index: usize| self.processes[index].is_some() && !paused.contains(&Place::Sentinel(index));
        let follows = |&other: &usize| runs(other) && network.is_open(Place::Sentinel(index), Place::Sentinel(other));
        runs(index) && 2 * (0..self.processes.len()).filter(follows).count() > self.processes.len()
    }
}

/// Proposals may overtake each other, which is more than Raft allows itself.
fn propose(index: usize, command: Command, caller: Option<Caller>, network: &mut Network) {
    let me = Place::Sentinel(index);
    let slowness = network.slow.get(&me).copied().unwrap_or_default();
    let at = network.now + ms(1) + network.up_to(ms(4) + 4 * slowness);
    network.schedule(at, Envelope { from: me, to: me, message: Message::Replicated(Box::new(command), caller) });
}

fn answer(index: usize, caller: Option<Caller>, outcome: Outcome, network: &mut Network) {
    if let Some(Caller { place, socket }) = caller {
        network.answer(Place::Sentinel(index), place, Some(socket), Payload::Message(Box::new(outcome)));
    }
}

fn now(timer: &Timer, network: &Network) -> Now {
    Now { uptime: timer.clock.read(), unix_ms: START_UNIX_MS + network.now.as_millis() as u64 }
}
