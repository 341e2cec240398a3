//! A whole deployment, with clients, on simulated time.

use std::time::Duration;

use picket_protocol::control::{Outcome, Request, ShardPlan};
use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet};
use picket_protocol::topology::{NodeId, Shard, Topology};

use crate::host::{Ending, Host, Process};
use crate::log::{KEYS, keys_in, served_by, slot_of};
use crate::network::{Envelope, Message, Network, Place, host_at, ms};
use crate::promises::Promises;
use crate::sentinels::Sentinels;

/// How often a client sends a command, and how often the world is looked at.
const BEAT: Duration = ms(5);
const BEATS_PER_RAFT_HEARTBEAT: u64 = 6;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub shards: usize,
    /// Otherwise each shard is a sentinel group.
    pub is_cluster: bool,
    pub replicas: usize,
    pub sentinels: usize,
    pub is_persistent: bool,
    pub confirm_writes: ConfirmWrites,
    /// Breaks the gate, to show that the checks notice.
    pub ignores_lease: bool,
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
        let confirm_writes = ConfirmWrites::Claims;
        Self {
            shards: 2,
            is_cluster: true,
            replicas: 1,
            sentinels: 3,
            is_persistent: true,
            confirm_writes,
            ignores_lease: false,
        }
    }
}

pub struct World {
    pub setup: Setup,
    pub network: Network,
    pub hosts: Vec<Host>,
    pub sentinels: Sentinels,
    pub promises: Promises,
    pub paused: Vec<Place>,
    /// What waits, in order, for a link to heal or a process to resume.
    held: Vec<Envelope>,
    beats: u64,
}

impl World {
    /// A deployment that is whole.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let (mut network, size) = (Network::new(seed), setup.replicas + 1);
        let hosts: Vec<_> = (0..setup.shards * size).map(|index| Host::new(index, setup, &mut network)).collect();
        let sentinels = Sentinels::new(setup.sentinels, Duration::from_micros(100 + 4 * hosts.len() as u64));
        let (promises, paused, held, beats) = Default::default();
        let mut world = Self { setup, network, hosts, sentinels, promises, paused, held, beats };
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
        let requests = match setup.is_cluster {
            true => vec![Request::CreateCluster { shards: plans.collect() }],
            false => plans.map(group).collect(),
        };
        for create in requests {
            world.expect("the shards are created", ms(5000), |world| world.ask(create.clone()).is_ok());
        }
        world.expect("the shards are whole", ms(5000), |world| world.is_whole());
        world.promises.longest_outage = Duration::ZERO;
        world
    }

    pub fn topology(&self) -> &Topology {
        &self.sentinels.committed.topology
    }

    pub fn shard_of_key(&self, key: usize) -> &Shard {
        self.topology()
            .shards
            .values()
            .find(|shard| served_by(shard).contains(slot_of(key)))
            .expect("every key has a shard")
    }

    pub fn host_of(&self, node: NodeId) -> usize {
        host_at(&self.topology().nodes[&node].profile.address)
    }

    pub fn process_of(&self, node: NodeId) -> Option<&Process> {
        let host = &self.hosts[self.host_of(node)];
        host.process.as_ref().filter(|_| host.id == node)
    }

    pub fn ask(&mut self, request: Request) -> Outcome {
        self.sentinels.ask(request, &mut self.network, &mut self.promises)
    }

    pub fn start_all(&mut self) {
        (0..self.setup.sentinels).for_each(|index| self.sentinels.start(index, &mut self.network));
        self.hosts.iter_mut().for_each(|host| host.start(&mut self.network));
    }

    pub fn end(&mut self, host: usize, ending: Ending) {
        self.hosts[host].end(ending, &mut self.network);
        if ending == Ending::PowerCut {
            self.held.retain(|envelope| envelope.from != Place::Node(host));
        }
        self.resume(Place::Node(host));
    }

    pub fn resume(&mut self, place: Place) {
        self.paused.retain(|&paused| paused != place);
        self.deliver_held();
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
            let until = deadline.min(BEAT * (self.beats as u32 + 1));
            while let Some(envelope) = self.network.next(until) {
                self.deliver(envelope);
            }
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
        assert_eq!(self.promises.broken, None, "\n{}", self.history());
        assert!(happened, "not within {limit:?}: {what}\n{}", self.history());
        self.network.now - began
    }

    /// Whether every shard serves, every node in use is in sync and has no stray keys, and nothing is under way.
    pub fn is_whole(&self) -> bool {
        let topology = self.topology();
        let is_sound = |host: &Host| match (topology.shard_of(host.id), &host.process) {
            (Some(shard), Some(process)) => {
                let has_strays = keys_in(&served_by(shard).complement()).any(|key| process.plane.log.keys[key] != 0);
                topology.is_in_sync(host.id)
                    && !has_strays
                    && topology.is_current(process.member.profile().incarnation())
            }
            _ => topology.nodes.get(&host.id).is_some_and(|node| node.retired),
        };
        self.sentinels.committed.jobs.values().all(|job| !job.is_running())
            && topology.shards.values().all(|shard| self.serves(shard))
            && self.hosts.iter().all(is_sound)
    }

    pub fn serves(&self, shard: &Shard) -> bool {
        let leads = |process: &Process| process.plane.leads == Some(shard.epoch) && process.has_lease(&self.network);
        shard.handover.is_none() && self.process_of(shard.primary).is_some_and(leads)
    }

    /// Whether every key has had a reply since then.
    pub fn has_answered_since(&self, time: Duration) -> bool {
        self.promises.last_reply.iter().all(|&at| at > time)
    }

    pub fn history(&self) -> String {
        let decisions = self.sentinels.committed.history.iter();
        decisions.map(|decision| format!("{:>7} ms  {}\n", decision.at_ms, decision.summary)).collect()
    }

    /// A command goes to every node that is willing to run it, as if each had its own stale clients.
    fn beat(&mut self) {
        self.beats += 1;
        if self.beats.is_multiple_of(BEATS_PER_RAFT_HEARTBEAT) {
            self.sentinels.keep_order(&self.paused, &mut self.network, &mut self.promises);
        }
        let key = self.beats as usize % KEYS;
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let running = host.process.as_mut().filter(|_| !self.paused.contains(&Place::Node(index)));
            if let Some(process) = running.filter(|process| process.may_execute(key, &self.network)) {
                process.execute(key, &mut self.network, &mut self.promises);
            }
        }
    }

    fn deliver(&mut self, envelope: Envelope) {
        let Envelope { from, to, .. } = envelope;
        let is_cut = self.network.cut.contains(&(from, to));
        // A data link delivers everything in the end. A control link may be given up and dialled anew.
        if is_cut && !matches!(envelope.message, Message::Data(_)) && self.network.rng.bool() {
            return;
        }
        if is_cut || self.paused.contains(&to) {
            return self.held.push(envelope);
        }
        let (network, promises) = (&mut self.network, &mut self.promises);
        match to {
            Place::Node(index) => self.hosts[index].receive(from, envelope.message, network, promises),
            Place::Sentinel(index) => self.sentinels.receive(index, envelope.message, &self.paused, network, promises),
        }
    }
}
