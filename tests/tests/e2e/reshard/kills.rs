//! A process dies at each phase of a move, and the CLI with it. The job carries on by itself.
//!
//! A move is stepped from phase to phase by withholding what its next step needs: the source's turn at a snapshot, the
//! sentinels' majority, or the target.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Plan, Program, Server, until};

use super::job::MoveJob;
use super::{TRAVELLER, hold_snapshots, release_snapshots, stored_keys};

const KEYS: usize = 500;
const PHASES: [&str; 5] = ["copying", "caught-up", "finishing", "ready", "done"];

#[derive(Clone, Copy)]
enum Victim {
    Source,
    Target,
    Leader,
}

struct Move<'a> {
    cluster: &'a Deployment,
    job: usize,
    source: &'a Server,
    target: &'a Server,
    leader: &'a Server,
}

impl Move<'_> {
    fn followers(&self) -> impl Iterator<Item = &Server> {
        self.cluster.sentinels.iter().filter(|sentinel| sentinel.address() != self.leader.address())
    }

    fn wait_for(&self, phase: &str) {
        until(&format!("job {} to be {phase}", self.job), || {
            let jobs = Program::Cli.run(&["-s", &self.leader.address().to_string(), "jobs", "--json"]).json();
            let job = &jobs[self.job - 1];
            job["moves"][0]["phase"] == phase || job["state"] == phase
        });
    }

    /// Goes on from the phase before.
    fn step_to(&mut self, phase: &str) {
        match phase {
            "copying" => {}
            "caught-up" => {
                self.followers().for_each(Server::freeze);
                release_snapshots(self.source, self.job);
            }
            "finishing" => {
                self.target.freeze();
                self.followers().for_each(Server::thaw);
            }
            "ready" => {
                self.leader = self.cluster.leader();
                self.followers().for_each(Server::freeze);
                self.target.thaw();
            }
            _ => self.followers().for_each(Server::thaw),
        }
        self.wait_for(phase);
    }
}

fn kill_at_each_phase(victim: Victim) {
    // Only a death is to be taken for one.
    let cluster = Plan::cluster(2, 1).sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let slot = key_slot(TRAVELLER.as_bytes());
    let pairs: Vec<_> = (0..KEYS).map(|number| (format!("{TRAVELLER}{number}"), number)).collect();
    cluster.primary_of(TRAVELLER).client().call::<()>(("MSET", &pairs));

    for (round, phase) in PHASES.into_iter().enumerate() {
        let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of(["{b}", "{a}"][round % 2]));
        let mut slot_move = Move { cluster: &cluster, job: round + 1, source, target, leader: cluster.leader() };
        hold_snapshots(source, round + 1);
        let line = format!("-s {} reshard --slots {slot} --to {} --yes", cluster.peers(), target.address());
        let mut cli = Program::Cli.command().args(line.split(' ')).stdout(Stdio::null()).spawn().unwrap();
        slot_move.wait_for("copying");
        // It comes after the job began, and before the snapshot.
        assert_eq!(source.client().text(&format!("INCR {TRAVELLER}0")), (round + 1).to_string());
        PHASES[..=round].iter().for_each(|phase| slot_move.step_to(phase));

        let dead = match victim {
            Victim::Source => source,
            Victim::Target => target,
            Victim::Leader => slot_move.leader,
        };
        cli.kill().and_then(|()| cli.wait()).unwrap();
        dead.kill();
        cluster.servers().filter(|server| server.is_running()).for_each(Server::thaw);
        if phase == "copying" && source.is_running() {
            release_snapshots(source, round + 1);
        }
        cluster.cli(&format!("jobs watch {}", round + 1)).success();
        dead.start();
        cluster.wait_until_whole();

        let owner = cluster.primary_of(TRAVELLER);
        assert_eq!(owner.address(), cluster.primary_of(["{b}", "{a}"][round % 2]).address(), "{phase}");
        assert_eq!(owner.client().text(&format!("GET {TRAVELLER}0")), (round + 1).to_string(), "{phase}");
        let stored = || cluster.nodes.iter().map(|node| stored_keys(node, slot..=slot)).filter(|&keys| keys > 0);
        until(&format!("only the owner and its replica have keys, after {phase}"), || stored().eq([KEYS, KEYS]));
        until("the check to pass", || cluster.cli("check --data").succeeded());
    }
}

#[test]
fn the_source_dies_at_each_phase() {
    kill_at_each_phase(Victim::Source);
}

#[test]
fn the_target_dies_at_each_phase() {
    kill_at_each_phase(Victim::Target);
}

#[test]
fn the_sentinel_leader_dies_at_each_phase() {
    kill_at_each_phase(Victim::Leader);
}

/// A cluster without replicas, whose move has come to `phase`. Then `victim` is killed for good, and the sentinels go on.
/// Returns once the other end has the key, in its keyspace or in a file.
fn the_last_copy_outlives(victim: Victim, phase: &str) {
    let cluster = Plan::cluster(2, 0).sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let slot = key_slot(TRAVELLER.as_bytes());
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    source.client().text(&format!("SET {TRAVELLER} the-last-copy"));
    let mut slot_move = Move { cluster: &cluster, job: 1, source, target, leader: cluster.leader() };
    hold_snapshots(source, 1);
    let line = format!("-s {} reshard --slots {slot} --to {} --yes", cluster.peers(), target.address());
    let mut cli = Program::Cli.command().args(line.split(' ')).stdout(Stdio::null()).spawn().unwrap();
    for step in &PHASES[..=PHASES.iter().position(|step| *step == phase).unwrap()] {
        slot_move.step_to(step);
    }
    cli.kill().and_then(|()| cli.wait()).unwrap();
    let (dead, survivor) = if let Victim::Source = victim { (source, target) } else { (target, source) };
    dead.kill();
    let killed_at = Instant::now();
    until("the target's word to be old", || killed_at.elapsed() > Duration::from_millis(500));
    slot_move.followers().for_each(Server::thaw);

    let is_in_a_file = || {
        let files = fs::read_dir(survivor.dir()).unwrap().map(|file| file.unwrap().path());
        let mut kept = files.filter(|path| path.to_string_lossy().contains("set-aside-"));
        kept.any(|path| fs::read(path).is_ok_and(|bytes| bytes.windows(13).any(|text| text == b"the-last-copy")))
    };
    let is_served = || survivor.probe::<String>(("GET", TRAVELLER)).is_ok_and(|value| value == "the-last-copy");
    until("the move to end with the key kept", || is_in_a_file() || is_served());
}

#[test]
fn a_source_keeps_the_keys_of_a_target_that_is_lost_before_the_flip() {
    the_last_copy_outlives(Victim::Target, "ready");
}

#[test]
fn a_target_keeps_the_keys_of_a_source_that_is_lost() {
    the_last_copy_outlives(Victim::Source, "caught-up");
}

#[test]
fn a_job_is_not_cancelled_while_its_source_may_be_lost() {
    let cluster = Plan::cluster(2, 0).sentinel_flags(&["--down-after-milliseconds", "600000"]).start();
    let source = cluster.primary_of(TRAVELLER);
    let job = MoveJob::begin_held(&cluster, source, cluster.primary_of("{b}"));
    source.freeze();
    let complaint = cluster.cli("jobs cancel 1 --yes --timeout 1").failure();
    assert!(complaint.contains("may hold the last copy"), "{complaint}");
    source.thaw();
    cluster.cli("jobs cancel 1 --yes").success();
    job.outcome().failure();
}

#[test]
fn a_source_that_was_busy_at_the_flip_sets_the_keys_aside() {
    let plan = Plan::cluster(2, 0).node_flags(&["--enable-debug-command", "yes"]);
    let cluster = plan.sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    source.client().text(&format!("SET {TRAVELLER} 1"));
    let mut slot_move = Move { cluster: &cluster, job: 1, source, target, leader: cluster.leader() };
    let job = MoveJob::begin_held(&cluster, source, target);
    PHASES[..4].iter().for_each(|phase| slot_move.step_to(phase));
    std::thread::scope(|scope| {
        scope.spawn(|| source.client().text("DEBUG SLEEP 3"));
        slot_move.step_to("done");
    });
    job.outcome().success();
    until("the keys to be set aside", || cluster.cli("events --count 1000").success().contains("set-aside-"));
}
