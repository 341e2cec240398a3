//! The promises of `docs/failover.md`, against real processes.

mod claims;
mod crashes;
#[cfg(target_os = "linux")]
mod disks;
mod evidence;
mod handovers;
mod identity;
#[cfg(target_os = "linux")]
mod names;
mod partitions;
mod replica_reads;
mod restarts;
#[cfg(target_os = "linux")]
mod sickness;
mod timeouts;
mod tls;

use std::time::{Duration, Instant};

use picket_tests::{Deployment, Load, Server, TIMEOUT, eventually, until};

/// Well past the default `down-after-milliseconds`.
const LONG_ENOUGH_TO_FAIL_OVER: Duration = Duration::from_millis(1500);

/// Writes fresh keys to one node, `batch` at a time, for as long as it says OK. Records the acknowledged keys.
fn writer(node: &Server, prefix: &'static str, options: &'static [&'static str], batch: usize) -> Load<Vec<String>> {
    let mut client = node.connect(TIMEOUT).ok();
    Load::start(Vec::new(), move |acknowledged: &mut Vec<String>| {
        let keys: Vec<_> = (0..batch).map(|number| format!("{prefix}:{}", acknowledged.len() + number)).collect();
        let mut pipeline = redis::pipe();
        keys.iter().for_each(|key| _ = pipeline.cmd("SET").arg((key, "x", options)));
        match client.as_mut().map(|client| pipeline.query::<Vec<String>>(client.connection())) {
            Some(Ok(_)) => acknowledged.extend(keys),
            Some(Err(error)) => {
                eprintln!("the writer of {prefix} stops: {error}");
                client = None;
            }
            None => std::thread::sleep(Duration::from_millis(1)),
        }
        client.is_some()
    })
}

/// Writes 100 keys, and returns them.
fn fill(node: &Server, prefix: &str) -> Vec<String> {
    let keys: Vec<_> = (0..100).map(|number| format!("{prefix}:{number}")).collect();
    let pairs: Vec<_> = keys.iter().map(|key| (key, "x")).collect();
    eventually("a write", || node.client().try_call::<()>(("MSET", &pairs)));
    keys
}

fn count_lost(node: &Server, keys: &[String]) -> usize {
    let found = |keys: &[String]| eventually("a read", || node.client().try_call::<usize>(("EXISTS", keys)));
    keys.len() - keys.chunks(1000).map(found).sum::<usize>()
}

#[track_caller]
fn assert_none_lost(node: &Server, keys: &[String]) {
    assert!(!keys.is_empty());
    assert_eq!(count_lost(node, keys), 0, "of {} acknowledged writes, some are missing", keys.len());
}

/// Waits until another node than `old` accepts a write of the key `probe`.
#[track_caller]
fn successor<'a>(group: &'a Deployment, old: &Server) -> &'a Server {
    eventually("a successor", || {
        let mut others = group.nodes.iter().filter(|node| node.address() != old.address());
        others.find(|node| node.probe::<()>(("SET", "probe", 1)).is_ok()).ok_or("no other node accepts a write")
    })
}

/// Waits until `status` explains that a shard is waiting for `node`, and then that no node takes a write.
#[track_caller]
fn wait_until_stuck_without(group: &Deployment, node: &Server) {
    let reason = format!("may be only on {}", node.address());
    until("the shard to wait", || group.cli("status").stdout.contains(&reason));
    for other in group.nodes.iter().filter(|other| other.address() != node.address()) {
        assert!(!other.reports("role", "master"));
    }
}

/// Shows that a load goes on succeeding for longer than a failover would take.
fn outlast_a_failover<T: Send + 'static>(load: &Load<T>) {
    let began = Instant::now();
    while began.elapsed() < LONG_ENOUGH_TO_FAIL_OVER {
        load.advance(1);
    }
    load.advance(1);
}
