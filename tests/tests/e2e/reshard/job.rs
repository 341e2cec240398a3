//! A move of one slot that runs in the background of a test.

use std::thread::{self, JoinHandle};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Outcome, Program, Server, until};
use serde_json::Value;

use super::{TRAVELLER, hold_snapshots, release_snapshots};

/// The cluster's first job, which moves the slot of [`TRAVELLER`].
pub struct MoveJob<'a> {
    source: &'a Server,
    leader: &'a Server,
    cli: JoinHandle<Outcome>,
}

impl<'a> MoveJob<'a> {
    /// Returns once the move has begun. It sends nothing until it is released.
    pub fn begin_held(cluster: &'a Deployment, source: &'a Server, target: &Server) -> Self {
        hold_snapshots(source, 1);
        let slot = key_slot(TRAVELLER.as_bytes());
        let line = format!("-s {} reshard --slots {slot} --to {} --yes", cluster.peers(), target.address());
        let cli = thread::spawn(move || Program::Cli.run(&line.split(' ').collect::<Vec<_>>()));
        let job = Self { source, leader: cluster.leader(), cli };
        job.wait_for("copying");
        job
    }

    pub fn release(&self) {
        release_snapshots(self.source, 1);
    }

    /// The attempt that is under way, as `cluster-cli jobs` shows it.
    pub fn attempt(&self) -> Value {
        let jobs = Program::Cli.run(&["-s", &self.leader.address().to_string(), "jobs", "--json"]).json();
        jobs[0]["moves"][0].clone()
    }

    pub fn wait_for(&self, phase: &str) {
        until(&format!("the move to be {phase}"), || self.attempt()["phase"] == phase);
    }

    pub fn outcome(self) -> Outcome {
        self.cli.join().unwrap()
    }
}
