//! The faults, and the seeded schedule that causes them alone and in pairs.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Server, eventually};

use self::Kind::{Accident, ClusterOrder, GatewayAccident, GatewayKill, Order, Wipe};
use crate::history::Span;
use crate::network::{Cut, Direction, Network};

/// From well within `down-after-milliseconds` to well past it.
const HOLD_MS: std::ops::Range<u64> = 200..2500;

pub struct Fault {
    name: &'static str,
    kind: Kind,
    cause: fn(&mut Scene),
}

#[derive(PartialEq, Eq)]
enum Kind {
    /// It may strike together with another.
    Accident,
    /// With another fault it could destroy the last copy, which no promise covers.
    Wipe,
    /// An operator's command, which must succeed, so it never comes on top of another fault.
    Order,
    /// An order that needs more than one shard.
    ClusterOrder,
    /// An accident that needs gateways.
    GatewayAccident,
    /// The only accident that may break a connection to a gateway.
    GatewayKill,
}

const fn fault(name: &'static str, kind: Kind, cause: fn(&mut Scene)) -> Fault {
    Fault { name, kind, cause }
}

#[rustfmt::skip]
static FAULTS: &[Fault] = &[
    fault("kill primary", Accident, |scene| scene.primary.kill()),
    fault("kill replica", Accident, |scene| scene.replica.kill()),
    fault("kill leader", Accident, |scene| scene.leader.kill()),
    fault("kill all sentinels", Accident, |scene| scene.deployment.sentinels.iter().for_each(Server::kill)),
    fault("kill everything", Accident, |scene| scene.deployment.servers().for_each(Server::kill)),
    fault("restart primary at once", Accident, |scene| scene.primary.restart()),
    fault("freeze primary", Accident, |scene| freeze(scene.primary)),
    fault("freeze replica", Accident, |scene| freeze(scene.replica)),
    fault("freeze leader", Accident, |scene| freeze(scene.leader)),
    fault("wipe primary", Wipe, |scene| scene.primary.lose_disk()),
    fault("wipe leader", Wipe, |scene| scene.leader.lose_disk()),
    fault("partition primary", Accident, |scene| scene.isolate(&[scene.primary], Direction::Both)),
    fault("partition primary, inbound", Accident, |scene| scene.isolate(&[scene.primary], Direction::In)),
    fault("partition primary, outbound", Accident, |scene| scene.isolate(&[scene.primary], Direction::Out)),
    fault("partition primary with leader", Accident, |scene| scene.isolate(&[scene.primary, scene.leader], Direction::Both)),
    fault("partition primary from replica", Accident, |scene| scene.cut(scene.primary, &[ip(scene.replica)], Direction::Both)),
    fault("partition primary from sentinels", Accident, |scene| scene.cut_from_sentinels()),
    fault("partition replica", Accident, |scene| scene.isolate(&[scene.replica], Direction::Both)),
    fault("partition leader", Accident, |scene| scene.isolate(&[scene.leader], Direction::Both)),
    fault("hand over", Order, |scene| scene.order(format!("failover --yes --to {}", scene.replica.address()))),
    fault("move slot", ClusterOrder, |scene| scene.move_slot()),
    fault("kill gateway", GatewayKill, |scene| scene.gateway().kill()),
    fault("freeze gateway", GatewayAccident, |scene| freeze(scene.gateway())),
    fault("partition gateway from primary", GatewayAccident, |scene| scene.cut(scene.gateway(), &[ip(scene.primary)], Direction::In)),
    fault("close gateway links", GatewayAccident, |scene| _ = scene.primary.probe::<()>(("CLIENT", "KILL", "TYPE", "normal"))),
];

/// The faults that have `text` in their names and that suit the deployment.
pub fn repertoire(text: &str, is_cluster: bool, has_gateways: bool) -> Vec<&'static Fault> {
    let suits = |fault: &Fault| match fault.kind {
        Accident | Wipe | Order => true,
        ClusterOrder => is_cluster,
        GatewayAccident | GatewayKill => has_gateways,
    };
    FAULTS.iter().filter(|fault| fault.name.contains(text) && suits(fault)).collect()
}

/// One fault or two, from their start until all had recovered.
pub struct Episode {
    pub name: &'static str,
    pub span: Span,
    /// When each partition was being made.
    pub cuts: Vec<Span>,
    pub kills_gateway: bool,
}

pub struct Nemesis<'a> {
    deployment: &'a Deployment,
    gateways: &'a [Server],
    network: &'a Network,
    tags: &'a [&'static str],
    repertoire: Vec<&'static Fault>,
    /// Dealt to its end before it is shuffled again, so that a short run sees many kinds.
    deck: Vec<&'static Fault>,
    random: fastrand::Rng,
    pub episodes: Vec<Episode>,
}

impl<'a> Nemesis<'a> {
    pub fn new(
        deployment: &'a Deployment,
        gateways: &'a [Server],
        network: &'a Network,
        tags: &'a [&'static str],
        repertoire: Vec<&'static Fault>,
        seed: u64,
    ) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { deployment, gateways, network, tags, repertoire, deck: Vec::new(), random, episodes: Vec::new() }
    }

    pub fn strike_for(&mut self, length: Duration, clients: impl Fn()) {
        let deadline = Instant::now() + length;
        while Instant::now() < deadline {
            self.strike(&clients);
        }
    }

    /// Causes the next fault, undoes it, and waits for the deployment and then for the `clients` to recover.
    fn strike(&mut self, clients: impl Fn()) {
        let faults = self.deal();
        let mut scene = self.set_scene();
        let names: Vec<_> = faults.iter().map(|fault| fault.name).collect();
        eprintln!("{:>4}. {} ({})", self.episodes.len() + 1, names.join(", then "), scene.primary.address());

        let began = Instant::now();
        for fault in &faults {
            (fault.cause)(&mut scene);
            thread::sleep(Duration::from_millis(self.random.u64(HOLD_MS) / faults.len() as u64));
        }
        let cuts = scene.cuts.drain(..).map(|(_healed, span)| span).collect();
        let servers = || self.deployment.servers().chain(self.gateways);
        servers().for_each(|server| if server.is_running() { server.thaw() } else { server.spawn() });
        servers().for_each(Server::wait_until_ready);
        clients();
        self.deployment.wait_until_whole();
        clients();
        let name = if let [only] = names[..] { only } else { "two at once" };
        let kills_gateway = faults.iter().any(|fault| fault.kind == GatewayKill);
        self.episodes.push(Episode { name, span: began..Instant::now(), cuts, kills_gateway });
    }

    fn deal(&mut self) -> Vec<&'static Fault> {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.repertoire);
            self.random.shuffle(&mut self.deck);
            // On top, so that even the shortest run has one.
            self.deck.sort_by_key(|fault| fault.kind == GatewayKill);
        }
        let first = self.deck.pop().expect("just dealt");
        let second = self.random.choice(&self.repertoire).copied();
        let is_accident = |fault: &Fault| matches!(fault.kind, Accident | GatewayAccident | GatewayKill);
        let second = second.filter(|second| first.kind != Wipe && is_accident(second) && self.random.u8(..3) == 0);
        [first].into_iter().chain(second).collect()
    }

    fn set_scene(&mut self) -> Scene<'a> {
        let deployment = self.deployment;
        let tag = self.tags[self.random.usize(..self.tags.len())];
        let primary = deployment.primary_of(tag);
        let replicas = eventually("a replica", || {
            Some(deployment.replicas_of(primary)).filter(|replicas| !replicas.is_empty()).ok_or("none follows")
        });
        let replica = replicas[self.random.u8(..) as usize % replicas.len()];
        Scene {
            deployment,
            network: self.network,
            tag,
            primary,
            replica,
            leader: deployment.leader(),
            gateway: self.random.choice(self.gateways),
            cuts: Vec::new(),
        }
    }
}

/// The servers that play each part as an episode begins, and the partitions in force.
struct Scene<'a> {
    deployment: &'a Deployment,
    network: &'a Network,
    tag: &'static str,
    primary: &'a Server,
    replica: &'a Server,
    leader: &'a Server,
    gateway: Option<&'a Server>,
    cuts: Vec<(Cut, Span)>,
}

impl<'a> Scene<'a> {
    fn gateway(&self) -> &'a Server {
        self.gateway.expect("the fault suits the deployment")
    }

    /// One gateway still reaches the island, and the other is cut off from it.
    fn isolate(&mut self, island: &[&Server], direction: Direction) {
        let mainland = self.network.all_but(&island.iter().copied().chain(self.gateway).map(ip).collect::<Vec<_>>());
        island.iter().for_each(|server| self.cut(server, &mainland, direction));
    }

    fn cut_from_sentinels(&mut self) {
        self.cut(self.primary, &self.deployment.sentinels.iter().map(ip).collect::<Vec<_>>(), Direction::Both);
    }

    fn cut(&mut self, server: &Server, others: &[IpAddr], direction: Direction) {
        let began = Instant::now();
        let cut = Cut::new(ip(server), others, direction);
        self.cuts.push((cut, began..Instant::now()));
    }

    fn move_slot(&mut self) {
        let is_other_primary =
            |node: &&Server| node.address() != self.primary.address() && node.reports("role", "master");
        let target = self.deployment.nodes.iter().find(is_other_primary).expect("another shard").address();
        self.order(format!("reshard --yes --slots {} --to {target}", key_slot(self.tag.as_bytes())));
    }

    fn order(&self, line: String) {
        self.deployment.cli(&line).success();
    }
}

/// An earlier fault of the episode may have killed it.
fn freeze(server: &Server) {
    if server.is_running() {
        server.freeze();
    }
}

fn ip(server: &Server) -> IpAddr {
    server.address().ip()
}
