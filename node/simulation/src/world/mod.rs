//! A whole deployment, with clients, on simulated time.

mod clients;
mod gateways;
mod host;
mod keys;
mod network;
mod promises;
mod script;
mod sentinels;
mod storm;

use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use picket_protocol::control::{Outcome, Request, ShardPlan};
use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet};
use picket_protocol::topology::{NodeId, Shard, Topology};
use picket_rules::State;

use self::clients::{Operation, Pipeline};
use self::gateways::MayLose;
pub use self::gateways::{Complaint, GatewayHost};
pub use self::host::{Ending, Host};
use self::host::{Notice, Notices};
use self::keys::is_served_by;
pub use self::keys::{KEYS, Writes, slots_of};
use self::network::{Envelope, Message, Network, host_at};
pub use self::network::{address_of, ms};
use self::promises::Promises;
use self::sentinels::Sentinels;
pub use self::storm::Storm;
pub use crate::gateway::GatewaySetup;
pub use crate::kernel::Place;
pub use crate::kernel::disk::Condition;
use crate::kernel::tcp::{self, Packet};
use crate::kernel::{self, START_UNIX_MS, console, scheduler};

const RAFT_HEARTBEAT: Duration = ms(30);

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub shards: usize,
    /// Otherwise each shard is a sentinel group.
    pub is_cluster: bool,
    pub replicas: usize,
    pub sentinels: usize,
    pub is_persistent: bool,
    pub confirm_writes: ConfirmWrites,
    /// How often a client sends a pipeline, to each key in turn, and how often the world is looked at.
    pub beat: Duration,
    /// Breaks the gate, to show that the checks notice.
    pub ignores_lease: bool,
    /// Adds a gateway for each shard. In a cluster each of them serves all the shards.
    pub gateways: Option<GatewaySetup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfirmWrites {
    Claims,
    All,
    /// Claims are promised, but not confirmed.
    Broken,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            shards: 2,
            is_cluster: true,
            replicas: 1,
            sentinels: 3,
            is_persistent: true,
            confirm_writes: ConfirmWrites::Claims,
            beat: ms(5),
            ignores_lease: false,
            gateways: None,
        }
    }
}

pub struct World {
    pub setup: Setup,
    pub network: Network,
    pub hosts: Vec<Host>,
    pub sentinels: Sentinels,
    pub gateways: Vec<GatewayHost>,
    pub promises: Promises,
    paused: Vec<Place>,
    /// What waits, in order, for a link to heal or a sentinel to resume.
    held: Vec<Envelope>,
    notices: Notices,
    /// Kept for its capacity.
    outbox: Vec<Packet>,
    beats: u32,
}

impl World {
    /// A deployment that is whole. A thread can have only one at a time.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let size = setup.replicas + 1;
        let count = setup.shards * size;
        kernel::reset(seed, count);
        let mut network = Network::new(seed);
        let notices = Notices::default();
        let mut world = Self {
            setup,
            hosts: (0..count).map(|index| Host::new(index, setup, notices.clone(), &mut network)).collect(),
            network,
            sentinels: Sentinels::new(setup.sentinels, Duration::from_micros(100 + 4 * count as u64)),
            gateways: Vec::new(),
            promises: Promises::default(),
            paused: Vec::new(),
            held: Vec::new(),
            notices,
            outbox: Vec::new(),
            beats: 0,
        };
        world.start_all();

        let plan = |(index, hosts): (usize, &[Host])| {
            let edge = |index| (index * SLOT_COUNT / setup.shards) as Slot;
            let replicas = hosts[1..].iter().map(|host| host.id).collect();
            ShardPlan {
                primary: hosts[0].id,
                replicas,
                slots: SlotSet::from_ranges([edge(index)..=edge(index + 1) - 1]),
            }
        };
        let group = |ShardPlan { primary, replicas, slots }| Request::CreateGroup {
            name: slots.to_string(),
            primary,
            replicas,
            adopt: false,
        };
        let plans = world.hosts.chunks(size).enumerate().map(plan);
        let requests = if setup.is_cluster {
            vec![Request::CreateCluster { shards: plans.collect() }]
        } else {
            plans.map(group).collect()
        };
        for create in requests {
            world.expect("the shards are created", ms(5000), |world| world.ask(create.clone()).is_ok());
        }
        world.expect("the shards are whole", ms(5000), |world| world.is_whole());
        if let Some(setup) = setup.gateways {
            world.add_gateways(setup);
        }
        world.promises.longest_outage = Duration::ZERO;
        world
    }

    fn add_gateways(&mut self, setup: GatewaySetup) {
        // The loss of a shard's data shows in the writes that are no longer owed.
        self.expect("every key has a write", ms(5000), |world| {
            (0..KEYS).all(|key| !world.promises.acknowledged(key).is_empty())
        });
        let shards = self.topology().shards.values().enumerate();
        self.gateways = shards.map(|(index, shard)| GatewayHost::new(index, setup, shard.name.clone())).collect();
        self.gateways.iter_mut().for_each(GatewayHost::start);
    }

    pub fn topology(&self) -> &Topology {
        &self.sentinels.committed.topology
    }

    pub fn shard_of_key(&self, key: usize) -> &Shard {
        self.topology().shards.values().find(|shard| is_served_by(shard, key)).expect("every key has a shard")
    }

    pub fn host_of(&self, node: NodeId) -> usize {
        host_at(&self.topology().nodes[&node].profile.address)
    }

    pub fn ask(&mut self, request: Request) -> Outcome {
        self.sentinels.ask(request, &mut self.network, &mut self.promises)
    }

    pub fn start_all(&mut self) {
        (0..self.setup.sentinels).for_each(|index| self.sentinels.start(index, &mut self.network));
        self.hosts.iter_mut().for_each(Host::start);
    }

    /// Does nothing if it runs.
    pub fn start(&mut self, host: usize) {
        self.hosts[host].start();
    }

    pub fn end(&mut self, host: usize, ending: Ending) {
        self.hosts[host].end(ending, &mut self.network);
        self.settle_after(ending, Place::Node(host));
    }

    pub fn end_gateway(&mut self, index: usize, ending: Ending) {
        self.gateways[index].end(ending);
        self.settle_after(ending, Place::Gateway(index));
    }

    /// Stops them all, and puts back backups that hold `state`. What they had sent to each other is lost with them.
    pub fn restore_sentinels(&mut self, state: Rc<State>) {
        self.sentinels.restore(state);
        (0..self.setup.sentinels).for_each(|index| self.settle_after(Ending::PowerCut, Place::Sentinel(index)));
    }

    /// A power cut loses the packets on their way, even those of a process that was dead already.
    fn settle_after(&mut self, ending: Ending, place: Place) {
        if ending == Ending::PowerCut {
            self.network.lose_all_from(place);
            self.held.retain(|envelope| envelope.from != place);
        }
        self.resume(place);
    }

    /// As by SIGSTOP.
    pub fn pause(&mut self, place: Place) {
        self.paused.push(place);
        self.set_paused(place, true);
    }

    pub fn resume(&mut self, place: Place) {
        self.set_paused(place, false);
        self.paused.retain(|&paused| paused != place);
        self.deliver_held();
    }

    fn set_paused(&self, place: Place, is_paused: bool) {
        match place {
            Place::Node(host) => self.hosts[host].set_paused(is_paused),
            Place::Gateway(index) => self.gateways[index].set_paused(is_paused),
            Place::Sentinel(_) => {}
        }
    }

    /// A process reads what has arrived before it looks at its timers.
    pub fn deliver_held(&mut self) {
        let mut held = std::mem::take(&mut self.held);
        held.sort_by_key(|envelope| matches!(envelope.message, Message::Wake));
        held.into_iter().for_each(|envelope| self.deliver(envelope));
    }

    pub fn run(&mut self, length: Duration) {
        self.run_until(length, |_| false);
    }

    /// Returns whether the condition came to hold within `limit`. Stops early if a promise is broken.
    pub fn run_until(&mut self, limit: Duration, mut condition: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.network.now + limit;
        while self.network.now < deadline && self.promises.broken.is_none() {
            let until = deadline.min(self.setup.beat * (self.beats + 1));
            self.advance(until);
            if until < deadline {
                self.beat();
                if condition(self) {
                    return true;
                }
            }
        }
        false
    }

    /// Runs until the condition holds, and returns how long that took.
    #[track_caller]
    pub fn expect(&mut self, what: &str, limit: Duration, condition: impl FnMut(&mut Self) -> bool) -> Duration {
        let began = self.network.now;
        let happened = self.run_until(limit, condition);
        assert_eq!(self.promises.broken, None, "\n{}", self.story());
        assert!(happened, "not within {limit:?}: {what}\n{}", self.story());
        self.network.now - began
    }

    /// Whether every shard serves, every node in use is in sync and has no stray keys, and nothing is under way.
    pub fn is_whole(&self) -> bool {
        let topology = self.topology();
        let is_sound = |host: &Host| match (topology.shard_of(host.id), host.incarnation()) {
            (Some(shard), Some(incarnation)) => {
                let mut foreign = (0..KEYS).filter(|&key| self.setup.is_cluster && !is_served_by(shard, key));
                topology.is_in_sync(host.id)
                    && topology.is_current(incarnation)
                    && foreign.all(|key| host.has_key(key) == Some(false))
            }
            _ => topology.nodes.get(&host.id).is_some_and(|node| node.retired),
        };
        self.sentinels.committed.jobs.values().all(|job| !job.is_running())
            && topology.shards.values().all(|shard| self.serves(shard))
            && self.hosts.iter().all(is_sound)
    }

    pub fn serves(&self, shard: &Shard) -> bool {
        let host = &self.hosts[self.host_of(shard.primary)];
        shard.handover.is_none()
            && host.id == shard.primary
            && host.led_epoch() == Some(shard.epoch)
            && host.has_lease()
    }

    /// Whether every key has had a reply since then.
    pub fn has_answered_since(&self, time: Duration) -> bool {
        self.promises.last_reply.iter().all(|&at| at > time)
    }

    /// Whether a node has logged these words.
    pub fn has_logged(&self, words: &str) -> bool {
        console::with_lines(|lines| lines.iter().any(|line| line.text.contains(words)))
    }

    /// What the sentinels have decided and the nodes have logged, in order.
    pub fn story(&self) -> String {
        self.story_with(Vec::new())
    }

    fn story_with(&self, mut events: Vec<(Duration, String)>) -> String {
        let decisions = self.sentinels.committed.history.iter();
        events.extend(decisions.map(|it| (ms(it.at_ms - START_UNIX_MS), format!("sentinels: {}", it.summary))));
        console::with_lines(|lines| {
            events.extend(lines.iter().map(|line| (line.at, format!("{}: {}", line.place.host_name(), line.text))));
        });
        events.sort_by_key(|&(at, _)| at);
        let mut story = format!("{:?}\n", self.setup);
        for (at, text) in events {
            _ = writeln!(story, "{:>11.3} ms  {text}", at.as_secs_f64() * 1000.0);
        }
        story
    }

    /// Runs the nodes and delivers messages until then.
    fn advance(&mut self, until: Duration) {
        loop {
            self.run_nodes();
            let next_alarm = scheduler::next_alarm().filter(|&alarm| alarm <= until);
            match self.network.next(next_alarm.unwrap_or(until)) {
                Some(envelope) => self.deliver(envelope),
                None if next_alarm.is_none() => return,
                None => {}
            }
        }
    }

    /// Until all of them wait, and what they have sent is on its way.
    fn run_nodes(&mut self) {
        scheduler::run_ready();
        if let Some(panic) = scheduler::take_panic() {
            self.promises.broken.get_or_insert(format!("a node panicked: {panic}"));
        }
        self.send_outbox();
        for notice in self.notices.take() {
            match notice {
                Notice::Replied { host, reply } => self.promises.released(self.network.now, host, *reply),
                Notice::ShutDown { host } => {
                    self.end(host, Ending::Kill);
                    self.send_outbox();
                }
                Notice::FailedToStart { host, error } => {
                    self.promises.broken.get_or_insert(format!("node{host} does not start: {error}"));
                }
            }
        }
        if self.gateways.iter().any(GatewayHost::has_replies) {
            let may_lose = self.may_lose();
            if let Err(broken) = self.gateways.iter_mut().try_for_each(|gateway| gateway.check_replies(may_lose)) {
                self.promises.broken.get_or_insert(broken);
            }
        }
    }

    fn may_lose(&self) -> MayLose {
        if (0..KEYS).any(|key| self.promises.owed(key) != self.promises.acknowledged(key)) {
            MayLose::Anything
        } else if self.promises.allows_cut_off && self.setup.confirm_writes != ConfirmWrites::All {
            MayLose::PlainWrites
        } else {
            MayLose::Nothing
        }
    }

    fn send_outbox(&mut self) {
        tcp::take_outbox(&mut self.outbox);
        for Packet { from, to, segment } in self.outbox.drain(..) {
            let message = match (from, to) {
                (Place::Node(host), Place::Sentinel(_)) => self.hosts[host].translate(segment),
                _ => Some(Message::Segment(segment)),
            };
            if let Some(message) = message {
                self.network.send(from, to, message);
            }
        }
    }

    /// A pipeline goes to every node that takes itself for the key's primary, as if each had its own stale clients.
    fn beat(&mut self) {
        self.beats += 1;
        if (self.setup.beat * self.beats).as_millis().is_multiple_of(RAFT_HEARTBEAT.as_millis()) {
            self.sentinels.keep_order(&self.paused, &mut self.network, &mut self.promises);
        }
        let key = self.beats as usize % KEYS;
        // A cluster's clients may have any map of the slots. Its nodes must turn them away.
        let asks_all = self.setup.is_cluster && self.network.rng.u8(..8) == 0;
        for host in 0..self.hosts.len() {
            let candidate = &self.hosts[host];
            if candidate.has_room_for_client()
                && candidate.led_epoch().is_some()
                && (asks_all || candidate.believes_it_owns(key))
            {
                let operation = self.any_operation(key);
                let expected = self.promises.acknowledged(key);
                self.hosts[host].send(Pipeline { key, operation, sent_at: self.network.now, expected });
            }
        }
        self.beat_gateways();
    }

    /// Each hears from one sentinel, however out of date that is, and from some of its clients.
    fn beat_gateways(&mut self) {
        for (index, gateway) in self.gateways.iter_mut().enumerate() {
            let sentinel = self.network.rng.usize(..self.setup.sentinels);
            let news = self.sentinels.state_of(sentinel).filter(|state| gateway.is_behind(state));
            if let Some(state) = news.filter(|_| !self.paused.contains(&Place::Sentinel(sentinel))) {
                self.network.send(Place::Sentinel(sentinel), Place::Gateway(index), Message::Committed(state.clone()));
            }
            gateway.beat(&mut self.network);
        }
    }

    fn any_operation(&mut self, key: usize) -> Operation {
        match self.network.rng.u8(..12) {
            0..4 => self.promises.new_write(key).map_or(Operation::Read, Operation::Write),
            4..7 => self.promises.new_write(key).map_or(Operation::Read, Operation::Claim),
            7 => Operation::SetFleeting(self.network.rng.u64(1..400)),
            8 => Operation::ExtendFleeting,
            _ => Operation::Read,
        }
    }

    fn deliver(&mut self, envelope: Envelope) {
        let Envelope { from, to, .. } = envelope;
        let is_cut = self.network.cut.contains(&(from, to));
        // A node's own link delivers everything in the end. A sentinel's may be given up and dialled anew.
        if is_cut && !matches!(envelope.message, Message::Segment(_)) && self.network.rng.bool() {
            return;
        }
        match to {
            _ if is_cut => self.held.push(envelope),
            // Its kernel receives even while the process is paused.
            Place::Node(index) => self.hosts[index].receive(from, envelope.message, &mut self.network),
            Place::Gateway(index) => self.gateways[index].receive(envelope.message),
            Place::Sentinel(_) if self.paused.contains(&to) => self.held.push(envelope),
            Place::Sentinel(_) => self.sentinels.receive(envelope, &self.paused, &mut self.network, &mut self.promises),
        }
    }
}

/// Frees the nodes' memory and their threads' stacks.
impl Drop for World {
    fn drop(&mut self) {
        for host in &mut self.hosts {
            host.end(Ending::Kill, &mut self.network);
        }
        for gateway in &mut self.gateways {
            gateway.end(Ending::Kill);
        }
    }
}
