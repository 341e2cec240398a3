//! Runs real processes under load through a seeded schedule of faults, then checks everything that clients were told.
//!
//! Each process has a network namespace of its own. Clients can reach all of them at all times, so they go on talking
//! to a primary that is cut off from its peers, which is the worst case. `--saturate` causes no faults, and runs on loopback.

mod checks;
mod faults;
mod gateway;
mod history;
mod holdings;
mod idioms;
mod linearizability;
mod network;
mod report;
mod router;
mod saturation;
mod workload;

use std::num::NonZero;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Load, Plan, Program};

use crate::checks::Verdict;
use crate::faults::Nemesis;
use crate::history::History;
use crate::network::Network;
use crate::router::Router;
use crate::workload::{CLAIMS, Operation, PLAIN_WRITES, REGISTERS, Worker};

const SENTINELS: usize = 3;
const GATEWAYS: usize = 2;

/// How many steps each client takes before the first fault, so that there are things to take, delete and lose.
const WARM_UP: u64 = 200;

/// Hash tags of slots in the first, the second and the last third.
const TAGS: [&str; 3] = ["b", "c", "a"];

#[derive(Parser)]
#[command(name = "chaos.sh", about = "Breaks a cluster under load, and checks that it kept its promises")]
#[command(after_help = "PICKET_BIN names a folder of programs to test, such as target/release.")]
struct Options {
    /// How long to go on
    #[arg(long, default_value_t = 60)]
    seconds: u64,

    /// Decides the schedule of faults [default: random]
    #[arg(long)]
    seed: Option<u64>,

    /// The nodes' setting. `all` adds the linearizability check; `none` shows the other checks failing
    #[arg(long, default_value = "claims", value_parser = ["claims", "all", "none"])]
    confirm_writes: String,

    /// Test a sentinel group of three nodes instead of a cluster of six
    #[arg(long)]
    group: bool,

    /// Go through two gateways, which fail too, and check that each command ran exactly once
    #[arg(long)]
    gateway: bool,

    /// Cause only the faults whose names contain this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,

    /// Cause no faults: saturate the cores, run 5 s scripts, load and flush keys, and check that no epoch changes
    #[arg(long, conflicts_with_all = ["seed", "confirm_writes", "only", "gateway"])]
    saturate: bool,

    /// How many keys --saturate loads onto one primary before each flush
    #[arg(long, default_value = "10000000", requires = "saturate")]
    keys: NonZero<usize>,
}

impl Options {
    /// What to deploy, how many nodes that is, and a hash tag for each shard.
    fn plan(&self) -> (Plan, usize, &'static [&'static str]) {
        if self.group { (Plan::group(2), 3, &TAGS[..1]) } else { (Plan::cluster(3, 1), 6, &TAGS) }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.saturate { saturate(&options) } else { cause_faults(&options) }
}

fn saturate(options: &Options) -> ExitCode {
    let (plan, _, tags) = options.plan();
    let deployment = plan.start();
    let clients = start_loads(&deployment, tags, &[]);
    let length = Duration::from_secs(options.seconds);
    let has_held = saturation::run(&deployment, tags, clients, length, options.keys.get());
    // A panic, so that the servers' logs are printed.
    assert!(has_held, "a primary was failed over:\n{}", deployment.cli("events").stdout);
    ExitCode::SUCCESS
}

fn cause_faults(options: &Options) -> ExitCode {
    let mut programs = vec![Program::Node, Program::Sentinel, Program::Cli];
    programs.extend(options.gateway.then_some(Program::Gateway));
    if let Err(problem) = network::enter_sandbox(&programs) {
        eprintln!("chaos.sh: {problem}");
        return ExitCode::FAILURE;
    }
    let repertoire = faults::repertoire(&options.only, !options.group, options.gateway);
    if repertoire.is_empty() {
        eprintln!("chaos.sh: no fault has that in its name; try --only primary");
        return ExitCode::FAILURE;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}, confirm-writes {}, {} s", options.confirm_writes, options.seconds);

    let (plan, nodes, tags) = options.plan();
    let network = Network::of(SENTINELS + nodes + if options.gateway { GATEWAYS } else { 0 });
    let open = ["--protected-mode", "no"];
    let plan = plan.hosts(network.hosts()).sentinel_flags(&open).node_flags(&open);
    let deployment = plan.node_flags(&["--confirm-writes", &options.confirm_writes]).start();
    let gateway_hosts = network.hosts().into_iter().skip(SENTINELS + nodes);
    let gateways: Vec<_> = gateway_hosts.map(|host| deployment.gateway_on(host, &open)).collect();

    let mut nemesis = Nemesis::new(&deployment, &gateways, &network, tags, repertoire, seed);
    let length = Duration::from_secs(options.seconds);
    let verdicts = if options.gateway {
        let clients = gateway::Clients::start(&gateways, tags);
        clients.advance(10);
        nemesis.strike_for(length, || clients.advance(10));
        let gateway::Findings { successes, verdicts } = clients.judge(&gateways[0], &nemesis.episodes);
        report::print(&successes, &nemesis.episodes, &verdicts, "Unknown");
        verdicts
    } else {
        let confirms_all = options.confirm_writes == "all";
        let loads = start_loads(&deployment, tags, if confirms_all { REGISTERS } else { &[] });
        loads.iter().for_each(|load| load.advance(WARM_UP));
        nemesis.strike_for(length, || loads.iter().for_each(|load| load.advance(10)));
        let history = History::merge(loads.into_iter().map(Load::stop));
        let verdicts = checks::run(&deployment, &history, &nemesis.episodes, confirms_all);
        let successes: Vec<_> = history.0.into_values().map(|ledger| ledger.successes).collect();
        report::print(&successes, &nemesis.episodes, &verdicts, "Lost as allowed");
        verdicts
    };
    // A panic, so that the servers' logs are printed.
    assert!(verdicts.iter().all(Verdict::passed), "a promise was broken; repeat with --seed {seed}");
    ExitCode::SUCCESS
}

/// Three clients a shard. Two do everything: one soon leaves a silent primary, and one stays for a while. The third makes
/// no claims, so it goes on for as long as a primary that is cut off will answer. All do the `extra` operations.
fn start_loads(deployment: &Deployment, tags: &[&'static str], extra: &[Operation]) -> Vec<Load<History>> {
    let hasty = Duration::from_millis(150);
    let patient = Duration::from_secs(3);
    let began = Instant::now();
    let mut loads = Vec::new();
    for &tag in tags {
        for (timeout, claims) in [(hasty, CLAIMS), (patient, CLAIMS), (patient, &[])] {
            let router = Router::new(deployment, key_slot(tag.as_bytes()), timeout);
            let operations = [PLAIN_WRITES, claims, extra].concat();
            let mut worker = Worker::new(loads.len() as u64, tag, router, began, operations);
            loads.push(Load::start(History::default(), move |history| worker.step(history)));
        }
    }
    loads
}
