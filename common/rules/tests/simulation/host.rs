//! A machine that runs a node: the real [`Member`] over the modelled data plane, and the disk that outlives them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use picket_protocol::control::{ToNode, Vitals};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Cause, ClusterId, NodeId, Profile, RunId, ShardId};
use picket_rules::Event;
use picket_rules::lease::Lease;
use picket_rules::member::{Input, LogState, Member, Order};

use crate::log::{Effect, Log, served_by, slot_of};
use crate::network::{Clock, Message, Network, Place, address_of, ms};
use crate::plane::{Frame, LEASE, Plane};
use crate::promises::{Promises, Reply};
use crate::world::{ConfirmWrites, Setup};

const REGISTRATION_PAUSE: Duration = ms(100);
const FSYNC_PAUSE: Duration = ms(1000);

/// How a process ends, from the mildest way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Kill,
    PowerCut,
    /// The data folder is put back from an old copy.
    StaleDisk,
    LostDisk,
}

pub struct Host {
    pub id: NodeId,
    pub process: Option<Process>,
    pub priority: u32,
    index: usize,
    setup: Setup,
    /// What is on disk while no process runs.
    log: Log,
    lineage: u64,
    cluster: Option<ClusterId>,
    /// Whether its kernel is there to refuse connections.
    has_power: bool,
}

pub struct Process {
    pub member: Member,
    pub plane: Plane,
    pub stalled_since: Option<Duration>,
    place: Place,
    setup: Setup,
    clock: Clock,
    /// The orders that take time, and when the first of them is done.
    queue: VecDeque<Order>,
    ready_at: Duration,
    /// The shard, and those of its slots, whose commands it executes.
    serves: Option<(ShardId, SlotSet)>,
    /// For each [`Order::Route`] in the queue, the topology's version and what it will serve.
    routes: VecDeque<(u64, Option<(ShardId, SlotSet)>)>,
    links: BTreeSet<(Place, NodeId)>,
    next_registration: Duration,
    next_fsync: Duration,
}

impl Host {
    pub fn new(index: usize, setup: Setup, network: &mut Network) -> Self {
        let (id, lineage, log) = (NodeId(network.random_id()), network.rng.u64(..), Log::default());
        Self { id, process: None, priority: 100, index, setup, log, lineage, cluster: None, has_power: true }
    }

    pub fn start(&mut self, network: &mut Network) {
        if self.process.is_some() {
            return;
        }
        let place = Place::Node(self.index);
        let profile = Profile {
            id: self.id,
            run: RunId(network.random_id()),
            lineage: self.lineage,
            address: address_of(self.index),
            cluster_enabled: self.setup.is_cluster,
            persistent: self.setup.is_persistent,
            priority: self.priority,
            ..Profile::default()
        };
        let mut clock = Clock::new(place, network);
        let now = clock.read(network);
        clock.wake_by(now, network);
        let plane = Plane::new(profile.incarnation(), place, std::mem::take(&mut self.log));
        let member = Member::new(profile, self.cluster, LEASE, now);
        let (stalled_since, queue, serves, routes, links) = Default::default();
        let (setup, ready_at, next_registration, next_fsync) = (self.setup, now, now, now);
        self.has_power = true;
        self.process = Some(Process {
            member,
            plane,
            stalled_since,
            place,
            setup,
            clock,
            queue,
            ready_at,
            serves,
            routes,
            links,
            next_registration,
            next_fsync,
        });
    }

    pub fn end(&mut self, ending: Ending, network: &mut Network) {
        let Some(mut process) = self.process.take() else { return };
        self.has_power = ending != Ending::PowerCut;
        if self.has_power {
            process.plane.hang_up(network);
            for &(sentinel, link) in &process.links {
                network.send(process.place, sentinel, Message::Watch(Event::Refused(link)));
            }
        } else {
            network.lose_all_from(process.place);
        }
        let log = &process.plane.log;
        self.cluster = process.member.cluster();
        self.log = log.cut_at(match ending {
            _ if !self.setup.is_persistent => 0,
            Ending::Kill => log.written,
            Ending::PowerCut => network.rng.u64(log.synced..=log.written),
            Ending::StaleDisk => network.rng.u64(..=log.synced),
            Ending::LostDisk => 0,
        });
        if ending > Ending::Kill || !self.setup.is_persistent {
            self.lineage = network.rng.u64(..);
        }
        if ending == Ending::LostDisk {
            (self.id, self.cluster) = (NodeId(network.random_id()), None);
        }
    }

    /// Puts back a backup of the first `offset` records that looks, as after a clean shutdown, complete.
    pub fn restore_backup(&mut self, offset: u64) {
        self.log = self.log.cut_at(offset);
    }

    pub fn receive(&mut self, from: Place, message: Message, network: &mut Network, promises: &mut Promises) {
        let place = Place::Node(self.index);
        match (&mut self.process, message) {
            (Some(process), message) => process.receive(from, message, network, promises),
            (None, Message::Control { link, .. }) if self.has_power => {
                network.send(place, from, Message::Watch(Event::Refused(link)));
            }
            (None, Message::Data(Frame::Hello { link, .. } | Frame::Record(link, _) | Frame::Heartbeat(link, _))) => {
                network.send_slowly(
                    place,
                    from,
                    ms(if self.has_power { 0 } else { 500 }),
                    Message::Data(Frame::Closed(link)),
                );
            }
            (None, Message::Data(Frame::Slots { id, .. })) => {
                network.send(place, from, Message::Data(Frame::SlotsRefused(id)))
            }
            (None, _) => {}
        }
    }
}

impl Process {
    pub fn resign(&mut self, cause: Cause, network: &mut Network, promises: &mut Promises) {
        self.plane.inputs.push(Input::Resigning(Some(cause)));
        self.step(network, promises);
    }

    pub fn may_execute(&self, key: usize, network: &Network) -> bool {
        let serves_it = self.serves.as_ref().is_some_and(|(_, slots)| slots.contains(slot_of(key)));
        serves_it && self.has_lease(network) && self.stalled_since.is_none()
    }

    pub fn has_lease(&self, network: &Network) -> bool {
        self.plane.may_execute(self.clock.read(network))
    }

    /// Runs a read, a plain write or a claim.
    pub fn execute(&mut self, key: usize, network: &mut Network, promises: &mut Promises) {
        let (Some((shard, _)), Some(epoch)) = (self.serves.clone(), self.plane.leads) else { return };
        let wrote = if network.rng.u8(..3) == 0 { 0 } else { promises.new_write(key) };
        if wrote != 0 {
            self.plane.append(Effect::Write { key, write: wrote, is_claim: network.rng.bool() }, network);
        }
        let log = &self.plane.log;
        let (vouches_for, confirmed) = match self.setup.confirm_writes {
            ConfirmWrites::All => (log.keys[key], log.end()),
            ConfirmWrites::Claims => log.claims[key],
            ConfirmWrites::Broken => (log.claims[key].0, 0),
        };
        let (saw, expected) = (log.keys[key], promises.acknowledged(key));
        self.plane.hold(Reply { key, shard, epoch, saw, expected, wrote, vouches_for }, confirmed);
        self.release(self.clock.read(network), network, promises);
    }

    fn receive(&mut self, from: Place, message: Message, network: &mut Network, promises: &mut Promises) {
        let now = self.clock.read(network);
        match message {
            Message::Wake if self.clock.rings(network) => self.tick(now, network),
            Message::Data(frame) => self.plane.receive(now, from, frame, network),
            Message::Control { link, message } => {
                self.links.insert((from, link));
                match message {
                    ToNode::Ping { run, quorum } => self.member.handle(now, Input::Ping { run, quorum }),
                    ToNode::Topology(update) => self.plane.inputs.push(Input::Topology(update)),
                    ToNode::Enrol { .. } => unreachable!("every node knows the sentinels"),
                }
                self.report(now, from, link, network);
            }
            _ => return,
        }
        self.step(network, promises);
    }

    fn tick(&mut self, now: Duration, network: &mut Network) {
        while now >= self.ready_at && self.plane.fencing.is_none() {
            match self.queue.pop_front() {
                Some(Order::Route(_)) => {
                    let (version, serves) = self.routes.pop_front().unwrap();
                    self.serves = serves;
                    self.plane.inputs.push(Input::Routed(version));
                }
                Some(order) => self.plane.obey(now, order, network),
                None => break,
            }
            self.ready_at = if network.rng.u8(..4) == 0 { now + network.up_to(ms(3)) } else { now };
        }
        self.plane.tick(now, network);
        if now >= self.next_fsync {
            self.next_fsync = now + FSYNC_PAUSE;
            self.plane.log.sync();
        }
        if let Some(request) = self.member.registration(now).filter(|_| now >= self.next_registration) {
            self.next_registration = now + REGISTRATION_PAUSE;
            let sentinel = Place::Sentinel(network.rng.usize(..self.setup.sentinels));
            network.send(self.place, sentinel, Message::Request(Box::new(request)));
            self.clock.wake_by(self.next_registration, network);
        }
        self.poll(now, network);
    }

    fn step(&mut self, network: &mut Network, promises: &mut Promises) {
        let now = self.clock.read(network);
        self.release(now, network, promises);
        while !self.plane.inputs.is_empty() {
            self.plane.inputs.drain(..).for_each(|input| self.member.handle(now, input));
            self.poll(now, network);
            self.release(now, network, promises);
        }
        let next_order = (!self.queue.is_empty() && self.plane.fencing.is_none()).then_some(self.ready_at);
        let next = next_order.into_iter().chain(self.plane.next_tick()).fold(self.member.next_poll(), Duration::min);
        self.clock.wake_by(next, network);
    }

    fn poll(&mut self, now: Duration, network: &mut Network) {
        let log = &self.plane.log;
        let durable = log.position_at(if self.setup.is_persistent { log.synced } else { log.end() }).unwrap();
        for order in self.member.poll(now, LogState { end: log.end(), durable, assignment: log.assignment }) {
            match order {
                Order::Report => {
                    self.links.clone().into_iter().for_each(|(to, link)| self.report(now, to, link, network))
                }
                Order::Lease(lease) if self.setup.ignores_lease && lease != Lease::NONE => {
                    self.plane.obey(now, Order::Lease(Lease::Unlimited), network);
                }
                Order::Count { .. } | Order::Lease(_) => self.plane.obey(now, order, network),
                Order::Route(ref local_routing) => {
                    let shard = self.member.shard().filter(|_| local_routing.leads);
                    let serves = shard.map(|shard| (shard.id, served_by(shard).difference(&local_routing.held)));
                    self.routes.push_back((self.member.topology().version, serves));
                    self.queue.push_back(order);
                }
                order => self.queue.push_back(order),
            }
        }
    }

    fn release(&mut self, now: Duration, network: &mut Network, promises: &mut Promises) {
        self.plane.open_gate(now, network);
        self.plane.released.drain(..).for_each(|reply| promises.released(network.now, reply));
    }

    fn report(&mut self, now: Duration, sentinel: Place, link: NodeId, network: &mut Network) {
        let log = &self.plane.log;
        let keys = log.keys.iter().filter(|&&writes| writes != 0).count() as u64;
        let stalled_ms = self.stalled_since.map_or(0, |since| (network.now - since).as_millis() as u64);
        let vitals = Vitals { position: log.position(), keys, stalled_ms, ..Vitals::default() };
        let report = Box::new(self.member.report(now, vitals));
        network.send(self.place, sentinel, Message::Watch(Event::Report { link, report }));
    }
}
