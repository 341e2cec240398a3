//! A seeded schedule of faults and of an operator's requests, followed by the demand that everything recovers.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use picket_protocol::control::{Refusal, Request, Wait};
use picket_protocol::topology::{Cause, JobId, NodeId, ShardId, Transfer};
use picket_rules::State;

use crate::host::Ending;
use crate::log::{KEYS, slots_of};
use crate::network::{Message, Place, ms};
use crate::world::{ConfirmWrites, Setup, World};

const STORM: Duration = ms(3000);
const RECOVERY: Duration = ms(30_000);

#[derive(Clone, Debug)]
enum Fault {
    End(usize, Ending),
    /// SIGTERM: the node resigns, and its process ends a little later.
    Terminate(usize),
    KillSentinel(usize),
    KillAll,
    Pause(Place),
    Slow(Place, Duration),
    /// Pairs of sender and receiver.
    Cut(Vec<(Place, Place)>),
    Ask(Request),
}

/// What a seed varies besides its faults.
pub fn setup_for(seed: u64) -> Setup {
    let mut rng = fastrand::Rng::with_seed(!seed);
    Setup {
        replicas: 1 + usize::from(rng.u8(..3) == 0),
        sentinels: if rng.u8(..16) == 0 { 5 } else { 3 },
        is_persistent: rng.u8(..8) != 0,
        confirm_writes: if rng.u8(..4) == 0 { ConfirmWrites::All } else { ConfirmWrites::Claims },
        is_cluster: rng.u8(..4) != 0,
        ..Setup::default()
    }
}

pub struct Storm {
    pub world: World,
    /// The sentinels' state as it was at each fault.
    pub backups: Vec<Rc<State>>,
    /// The faults so far, for the report of a failure.
    journal: Vec<(Duration, Fault)>,
    /// When each is over.
    active: BTreeMap<(Duration, usize), Fault>,
    has_lost_data: bool,
}

impl Storm {
    /// Half of the seeds have only the faults that may cost no write at all.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut world = World::new(seed, setup);
        world.promises.allows_cut_off = world.network.rng.bool();
        Self {
            world,
            backups: Vec::new(),
            journal: Vec::new(),
            active: BTreeMap::new(),
            has_lost_data: !setup.is_persistent,
        }
    }

    /// Returns the promise that was broken, if one was.
    pub fn run(&mut self) -> Result<(), String> {
        let calm_at = self.world.network.now + STORM;
        let mut next_fault = self.world.network.now;
        while self.world.promises.broken.is_none() && (next_fault < calm_at || !self.active.is_empty()) {
            let over = self.active.first_entry().filter(|first| first.key().0 <= next_fault || next_fault >= calm_at);
            let (at, over) = over.map_or((next_fault, None), |first| (first.key().0, Some(first.remove())));
            self.world.run(at.saturating_sub(self.world.network.now));
            if let Some(fault) = over {
                self.lift(fault);
            } else {
                self.strike();
                // Faults come in bursts, so that one often lands in the middle of the answer to another.
                next_fault = at + self.any_of([3, 15, 120, 500, 1200]);
            }
        }
        let has_recovered = self.recover();
        match self.world.promises.broken.clone() {
            None if self.world.history().contains("the sentinels have lost") => Err("a rewind was imagined".into()),
            None if has_recovered => Ok(()),
            None => Err(format!("no recovery: {:?}", self.world.sentinels.status().map(|status| status.waiting))),
            Some(promise) => Err(promise),
        }
    }

    pub fn story(&self) -> String {
        let faults = self.journal.iter().map(|(at, fault)| format!("{:>7} ms  {fault:?}\n", at.as_millis()));
        format!("{:?}\nfaults:\n{}decisions:\n{}", self.world.setup, faults.collect::<String>(), self.world.history())
    }

    /// An operator steps in only where disks were damaged and a shard says that no good copy is left.
    fn recover(&mut self) -> bool {
        self.world.start_all();
        let deadline = self.world.network.now + RECOVERY;
        while !self.world.run_until(ms(2000), |world| world.is_whole()) {
            if self.world.network.now > deadline || self.world.promises.broken.is_some() {
                return false;
            }
            let waiting = self.world.sentinels.status().into_iter().flat_map(|status| status.waiting);
            for (shard, wait) in waiting {
                if wait == Wait::Stale && self.has_lost_data {
                    self.accept_loss(shard);
                }
            }
        }
        let since = self.world.network.now;
        self.world.run_until(ms(5000), |world| world.has_answered_since(since))
    }

    /// Where the sentinels leave the choice to the operator, the longest log is named.
    fn accept_loss(&mut self, shard: ShardId) {
        let failover = |to| Request::Failover { shard, to, accept_loss: true };
        if let Err(Refusal::Invalid(_)) = self.world.ask(failover(None))
            && let Some(status) = self.world.sentinels.status()
        {
            let reports = status.topology.shards[&shard].members.iter().filter_map(|&id| status.report(id));
            let furthest = reports.filter(|it| status.is_reachable(it.node)).max_by_key(|it| it.vitals.position);
            let _ = self.world.ask(failover(furthest.map(|report| report.node)));
        }
    }

    fn strike(&mut self) {
        let (fault, lasts) = (self.pick(), self.any_of([10, 150, 600, 2000, 2500]));
        let world = &mut self.world;
        self.backups.push(world.sentinels.committed.clone());
        match fault.clone() {
            Fault::End(host, ending) => {
                self.has_lost_data |= ending > Ending::Kill;
                world.end(host, ending);
            }
            Fault::Terminate(host) => {
                let running = world.hosts[host].process.as_mut().filter(|_| !world.paused.contains(&Place::Node(host)));
                running.into_iter().for_each(|it| it.resign(Cause::Shutdown, &mut world.network, &mut world.promises));
            }
            Fault::KillSentinel(index) => world.sentinels.kill(index),
            Fault::KillAll => {
                (0..world.hosts.len()).for_each(|host| world.end(host, Ending::Kill));
                (0..world.setup.sentinels).for_each(|index| world.sentinels.kill(index));
            }
            Fault::Pause(place) => world.paused.push(place),
            Fault::Slow(place, delay) => drop(world.network.slow.insert(place, delay)),
            Fault::Cut(pairs) => world.network.cut.extend(pairs),
            Fault::Ask(request) => {
                let sentinel = Place::Sentinel(world.network.rng.usize(..world.setup.sentinels));
                world.network.send(sentinel, sentinel, Message::Request(Box::new(request)));
            }
        }
        let now = world.network.now;
        self.journal.push((now, fault.clone()));
        self.active.insert((now + lasts, self.journal.len()), fault);
    }

    fn lift(&mut self, fault: Fault) {
        let world = &mut self.world;
        match fault {
            Fault::End(host, _) => world.hosts[host].start(&mut world.network),
            Fault::Terminate(host) => {
                world.end(host, Ending::Kill);
                world.hosts[host].start(&mut world.network);
            }
            Fault::KillSentinel(index) => world.sentinels.start(index, &mut world.network),
            Fault::KillAll => world.start_all(),
            Fault::Pause(place) => world.resume(place),
            Fault::Slow(place, _) => drop(world.network.slow.remove(&place)),
            Fault::Cut(pairs) => {
                world.network.cut.retain(|pair| !pairs.contains(pair));
                world.deliver_held();
            }
            Fault::Ask(_) => {}
        }
    }

    fn pick(&mut self) -> Fault {
        let (node, shard) = (self.any_member(), self.any_shard());
        let host = self.world.host_of(node);
        let leader = self.world.sentinels.leader.unwrap_or(0);
        let (kinds, key) = (if self.world.promises.allows_cut_off { 32 } else { 22 }, self.below(KEYS));
        let sentinel = if self.below(2) == 0 { leader } else { self.below(self.world.setup.sentinels) };
        let place = if self.below(3) == 0 { Place::Sentinel(sentinel) } else { Place::Node(host) };
        match self.below(kinds) {
            0..4 => Fault::End(host, Ending::Kill),
            4 => Fault::End(host, [Ending::StaleDisk, Ending::LostDisk][self.below(2)]),
            5 => Fault::Terminate(host),
            6 | 7 => Fault::KillSentinel(sentinel),
            8 if self.below(2) == 0 => Fault::KillAll,
            8..12 => Fault::Pause(place),
            12 | 13 => Fault::Slow(place, self.world.network.up_to(ms(100))),
            14..17 => Fault::Ask(Request::Failover { shard, to: None, accept_loss: false }),
            17..21 => {
                let transfer = Transfer { slots: slots_of(key), from: self.world.shard_of_key(key).id, to: shard };
                Fault::Ask(Request::Reshard { transfers: vec![transfer] })
            }
            21 if self.below(2) == 0 => Fault::Ask(Request::CancelJob { job: JobId(1 + self.below(2) as u64) }),
            21 => Fault::Ask(Request::Replicate { node, shard, discard_data: true }),
            22 | 23 => Fault::End(host, Ending::PowerCut),
            24..28 => Fault::Cut(self.links_of(place, 1)),
            _ => Fault::Cut(self.links_of(place, 3)),
        }
    }

    /// One in `sparsity` of the directed links to and from a place.
    fn links_of(&mut self, place: Place, sparsity: usize) -> Vec<(Place, Place)> {
        let nodes = (0..self.world.hosts.len()).map(Place::Node);
        let others = nodes.chain((0..self.world.setup.sentinels).map(Place::Sentinel)).filter(|&other| other != place);
        others.flat_map(|other| [(place, other), (other, place)]).filter(|_| self.below(sparsity) == 0).collect()
    }

    fn any_shard(&mut self) -> ShardId {
        let shards: Vec<_> = self.world.topology().shards.keys().copied().collect();
        shards[self.below(shards.len())]
    }

    /// Most often a primary.
    fn any_member(&mut self) -> NodeId {
        let shard = self.any_shard();
        let shard = &self.world.topology().shards[&shard];
        let members: Vec<_> = shard.members.iter().copied().chain([shard.primary]).collect();
        members[self.below(members.len())]
    }

    fn any_of(&mut self, longest_ms: [u64; 5]) -> Duration {
        let longest = ms(longest_ms[self.below(5)]);
        self.world.network.up_to(longest)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.world.network.rng.usize(..limit)
    }
}
