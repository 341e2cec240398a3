//! A seeded schedule of faults and of an operator's requests, followed by the demand that everything recovers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use picket_protocol::control::{Refusal, Request, Wait};
use picket_protocol::topology::{JobId, NodeId, ShardId, Transfer};
use picket_rules::State;

use super::keys::{KEYS, slots_of};
use super::network::{Message, ms};
use super::{Condition, ConfirmWrites, Ending, GatewayHost, Host, Place, Setup, World};

const STORM: Duration = ms(3000);
/// Long enough for a node to take its disk for hung, and for the sentinels to act on that.
const LONG_HANG: Duration = ms(7000);
const RECOVERY: Duration = ms(30_000);

#[derive(Clone, Debug)]
enum Fault {
    End(usize, Ending),
    /// SIGTERM, and a kill if the node has not stopped by the fault's end.
    Terminate(usize),
    KillSentinel(usize),
    KillAll,
    EndGateway(usize, Ending),
    /// Breaks a gateway's connections, and does not tell the nodes.
    ResetLinks(usize),
    Pause(Place),
    Slow(Place, Duration),
    /// With the percentage of the packets that are lost.
    Lossy(Place, u8),
    Disk(usize, Condition),
    /// With the time that each batch may take.
    SlowApplier(usize, Duration),
    WedgedEngine(usize),
    Rewrite(usize),
    BackUp(usize),
    /// Pairs of sender and receiver.
    Cut(Vec<(Place, Place)>),
    Ask(Request),
}

impl Setup {
    /// What a seed varies besides its faults.
    pub fn for_storm(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(!seed);
        Self {
            replicas: 1 + usize::from(rng.u8(..3) == 0),
            sentinels: if rng.u8(..16) == 0 { 5 } else { 3 },
            is_persistent: rng.u8(..8) != 0,
            confirm_writes: if rng.u8(..4) == 0 { ConfirmWrites::All } else { ConfirmWrites::Claims },
            is_cluster: rng.u8(..4) != 0,
            beat: ms(10),
            ..Self::default()
        }
    }
}

pub struct Storm {
    pub world: World,
    /// The sentinels' state as it was at each fault.
    pub backups: Vec<Rc<State>>,
    /// The faults so far, with their times and lengths, for the report of a failure.
    journal: Vec<(Duration, Duration, Fault)>,
    /// When each is over.
    active: BTreeMap<(Duration, usize), Fault>,
    /// The hosts whose disks may have lost something, or never had it.
    damaged: BTreeSet<usize>,
}

impl Storm {
    /// Half of the seeds have only the faults that may cost no write at all.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut world = World::new(seed, setup);
        world.promises.allows_cut_off = world.network.rng.bool();
        world.hosts.iter_mut().for_each(Host::back_up);
        let damaged = if setup.is_persistent { BTreeSet::new() } else { (0..world.hosts.len()).collect() };
        Self { world, backups: Vec::new(), journal: Vec::new(), active: BTreeMap::new(), damaged }
    }

    /// Returns the promise that was broken, if one was, and in further lines the story.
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
        let outcome = if self.recover() {
            self.check_aftermath()
        } else {
            Err(format!("no recovery: {:?}", self.world.sentinels.status().map(|status| status.waiting)))
        };
        self.world.promises.broken.clone().map_or(outcome, Err).map_err(|broken| format!("{broken}\n{}", self.story()))
    }

    pub fn story(&self) -> String {
        let faults = self.journal.iter().map(|(at, lasts, fault)| (*at, format!("FAULT for {lasts:.0?}: {fault:?}")));
        self.world.story_with(faults.collect())
    }

    /// What must hold once everything has recovered.
    fn check_aftermath(&mut self) -> Result<(), String> {
        let world = &mut self.world;
        world.gateways.iter_mut().for_each(GatewayHost::wind_down);
        let have_wound_down = |world: &mut World| world.gateways.iter().all(GatewayHost::has_wound_down);
        if !have_wound_down(world) && !world.run_until(ms(10_000), have_wound_down) {
            return Err("a gateway does not recover".into());
        }
        if world.sentinels.committed.history.iter().any(|it| it.summary.contains("the sentinels have lost")) {
            return Err("a rewind was imagined".into());
        }
        if world.has_logged("does not replay") {
            return Err("a record had another outcome on a copy".into());
        }
        if !world.run_until(ms(3000), |world| copies_agree(world)) {
            return Err("the copies of a shard differ".into());
        }
        for host in (0..world.hosts.len()).filter(|host| !self.damaged.contains(host)) {
            for key in 0..KEYS {
                let gone = world.promises.lost_by(host, key) & !world.hosts[host].set_aside(key);
                if !gone.is_empty() {
                    return Err(format!("node{host} did not set aside its lost writes to key {key}: {gone:?}"));
                }
            }
        }
        Ok(())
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
                if wait == Wait::Stale && !self.damaged.is_empty() {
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
        let fault = self.pick();
        let lasts = match fault {
            Fault::Disk(_, Condition::Hung) if self.below(8) == 0 => LONG_HANG,
            Fault::Rewrite(_) | Fault::BackUp(_) | Fault::Ask(_) | Fault::ResetLinks(_) => Duration::ZERO,
            _ => self.any_of([10, 150, 600, 2000, 2500]),
        };
        let world = &mut self.world;
        self.backups.push(world.sentinels.committed.clone());
        match fault.clone() {
            Fault::End(host, ending) => {
                if ending > Ending::Kill {
                    self.damaged.insert(host);
                }
                world.end(host, ending);
            }
            Fault::Terminate(host) => world.hosts[host].shut_down(),
            Fault::KillSentinel(index) => world.sentinels.kill(index),
            Fault::KillAll => {
                (0..world.hosts.len()).for_each(|host| world.end(host, Ending::Kill));
                (0..world.setup.sentinels).for_each(|index| world.sentinels.kill(index));
            }
            Fault::EndGateway(index, ending) => world.end_gateway(index, ending),
            Fault::ResetLinks(index) => world.gateways[index].reset_links(),
            Fault::Pause(place) => world.pause(place),
            Fault::Slow(place, delay) => drop(world.network.slow.insert(place, delay)),
            Fault::Lossy(place, percent) => drop(world.network.lossy.insert(place, percent)),
            Fault::Disk(host, condition) => {
                if condition != Condition::Hung {
                    self.damaged.insert(host);
                }
                world.hosts[host].set_disk(condition);
            }
            Fault::SlowApplier(host, batch_time) => world.hosts[host].set_batch_time(batch_time),
            Fault::WedgedEngine(host) => world.hosts[host].wedge_engine(),
            Fault::Rewrite(host) => world.hosts[host].rewrite_log(),
            Fault::BackUp(host) => world.hosts[host].back_up(),
            Fault::Cut(pairs) => world.network.cut.extend(pairs),
            Fault::Ask(request) => {
                let sentinel = Place::Sentinel(world.network.rng.usize(..world.setup.sentinels));
                world.network.send(sentinel, sentinel, Message::Request(Box::new(request), None));
            }
        }
        let now = world.network.now;
        self.journal.push((now, lasts, fault.clone()));
        self.active.insert((now + lasts, self.journal.len()), fault);
    }

    fn lift(&mut self, fault: Fault) {
        let world = &mut self.world;
        match fault {
            Fault::End(host, _) => world.start(host),
            Fault::Terminate(host) => {
                world.end(host, Ending::Kill);
                world.start(host);
            }
            Fault::KillSentinel(index) => world.sentinels.start(index, &mut world.network),
            Fault::KillAll => world.start_all(),
            Fault::EndGateway(index, _) => world.gateways[index].start(),
            Fault::Pause(place) => world.resume(place),
            Fault::Slow(place, _) => drop(world.network.slow.remove(&place)),
            Fault::Cut(pairs) => {
                world.network.cut.retain(|pair| !pairs.contains(pair));
                world.deliver_held();
            }
            Fault::Lossy(place, _) => drop(world.network.lossy.remove(&place)),
            Fault::Disk(host, _) => world.hosts[host].set_disk(Condition::Sound),
            Fault::SlowApplier(host, _) => world.hosts[host].set_batch_time(Duration::ZERO),
            Fault::WedgedEngine(host) => world.hosts[host].free_engine(),
            Fault::Rewrite(_) | Fault::BackUp(_) | Fault::Ask(_) | Fault::ResetLinks(_) => {}
        }
    }

    fn pick(&mut self) -> Fault {
        if !self.world.gateways.is_empty() && self.below(3) == 0 {
            return self.pick_for_gateway();
        }
        let node = self.any_member();
        let shard = self.any_shard();
        let host = self.world.host_of(node);
        let leader = self.world.sentinels.leader.unwrap_or(0);
        let kinds = if self.world.promises.allows_cut_off { 41 } else { 29 };
        let key = self.below(KEYS);
        let sentinel = if self.below(2) == 0 { leader } else { self.below(self.world.setup.sentinels) };
        let place = if self.below(3) == 0 { Place::Sentinel(sentinel) } else { Place::Node(host) };
        match self.below(kinds) {
            0..4 => Fault::End(host, Ending::Kill),
            4 => Fault::End(host, [Ending::RestoredFolder, Ending::LostDisk][self.below(2)]),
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
            22 => Fault::Disk(host, Condition::Hung),
            23 | 24 => Fault::Disk(host, [Condition::Full, Condition::Full, Condition::Failing][self.below(3)]),
            25 => Fault::SlowApplier(host, self.world.network.up_to(ms(200))),
            26 => Fault::WedgedEngine(host),
            27 => Fault::Rewrite(host),
            28 => Fault::BackUp(host),
            // From here on, a primary may be cut off.
            29 | 30 => Fault::End(host, Ending::PowerCut),
            31 | 32 => Fault::Lossy(place, self.world.network.rng.u8(2..40)),
            33..37 => Fault::Cut(self.links_of(place, 1)),
            _ => Fault::Cut(self.links_of(place, 3)),
        }
    }

    fn pick_for_gateway(&mut self) -> Fault {
        let index = self.below(self.world.gateways.len());
        let place = Place::Gateway(index);
        match self.below(14) {
            0 | 1 => Fault::EndGateway(index, Ending::Kill),
            2 => Fault::EndGateway(index, Ending::PowerCut),
            3..7 => Fault::ResetLinks(index),
            7 => Fault::Pause(place),
            8 => Fault::Slow(place, self.world.network.up_to(ms(100))),
            9 => Fault::Lossy(place, self.world.network.rng.u8(2..40)),
            10 | 11 => Fault::Cut(self.links_of(place, 1)),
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

/// Whether the members of each shard are at the same place in its log, and have the same data there.
fn copies_agree(world: &World) -> bool {
    let agree_on = |measure: fn(&Host) -> Option<u64>| {
        world.topology().shards.values().all(|shard| {
            let host_of = |node| &world.hosts[world.host_of(node)];
            // An operator may have made a replica of a node that is gone, and whose host runs another by now.
            let mut replicas = shard.replicas().filter(|&node| host_of(node).id == node).map(host_of);
            let primary = measure(host_of(shard.primary));
            primary.is_some() && replicas.all(|replica| measure(replica) == primary)
        })
    };
    agree_on(Host::log_end) && agree_on(Host::digest)
}
