//! The sentinels themselves: their protocol, their membership and their start.

mod access;
mod disks;
mod distance;
mod gateways;
mod groups;
mod membership;
mod old_copies;
mod starting;

use picket_tests::{Deployment, Plan, Program, Server, until};

/// Three sentinels with nothing to watch, each of which knows the leader.
fn trio() -> Deployment {
    let trio = Plan::cluster(0, 0).start_processes();
    wait_for_voters(&trio.sentinels, 3);
    trio
}

/// A sentinel that is a set by itself, not yet started.
fn loner(flags: &[&str]) -> Server {
    let sentinel = Server::new(Program::Sentinel, flags);
    sentinel.add_flags(&["--peers", &sentinel.address().to_string()]);
    sentinel
}

#[track_caller]
fn wait_for_voters<'a>(sentinels: impl IntoIterator<Item = &'a Server>, count: usize) {
    for sentinel in sentinels {
        until("a sentinel to be a voter with a leader", || {
            let has_role = sentinel.reports("raft_role", "leader") || sentinel.reports("raft_role", "follower");
            has_role && sentinel.reports("raft_voters", &count.to_string()) && !sentinel.reports("raft_leader", "")
        });
    }
}
