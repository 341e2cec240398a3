//! Whatever commands a primary has run, every copy of its data is the same.

use picket_tests::{Ports, Request, Server, Workload, until};

use crate::log::digest;

const FLAGS: &[&str] = &["--enable-debug-command", "yes", "--stream-node-max-entries", "4"];
const ROUNDS: u64 = 24;
const SCRIPTS_A_ROUND: usize = 400;

/// Pausing writes stops expiry too, so that the primary holds still.
fn assert_same_data(primary: &Server, replica: &Server, seed: u64) {
    let mut client = primary.client();
    assert_eq!(client.text("CLIENT PAUSE 600000 WRITE"), "OK");
    until(&format!("the replica to hold the data of seed {seed}"), || digest(replica) == digest(primary));
    assert_eq!(client.text("CLIENT UNPAUSE"), "OK");
}

#[test]
fn a_replica_and_a_restart_hold_what_random_commands_left() {
    // The replica packs its values differently, so nothing in the log may rest on their layout.
    let primary = Server::node(FLAGS);
    let replica = Server::node(&["--enable-debug-command", "yes", "--hash-max-listpack-entries", "2"]);
    assert_eq!(replica.client().text(&format!("REPLICAOF 127.0.0.1 {}", primary.port())), "OK");
    replica.wait_for("master_link_status", "up");

    let workload = Workload::everything();
    for seed in 0..ROUNDS {
        let (mut wire, requests) =
            (primary.wire(), workload.round(seed, SCRIPTS_A_ROUND).flatten().collect::<Vec<_>>());
        for pipeline in requests.chunks(16) {
            wire.send(pipeline.iter().flat_map(Request::encoded).collect::<Vec<_>>());
            pipeline.iter().for_each(|_| _ = wire.reply());
        }
        assert_same_data(&primary, &replica, seed);
        if seed == ROUNDS / 2 {
            primary.client().call::<String>("BGREWRITEAOF");
        }
    }
    assert_eq!(primary.client().info("sync_full"), "1", "the replica never had to start over");

    // As a replica of nobody, the restarted node expires nothing.
    assert_eq!(primary.client().text("CLIENT PAUSE 600000 WRITE"), "OK");
    let expected = digest(&primary);
    until("the last expiries to be logged", || digest(&replica) == expected);
    let nobody = Ports::reserve(1);
    primary.add_flags(&["--replicaof", "127.0.0.1", &nobody.first().to_string()]);
    primary.restart();
    assert_eq!(digest(&primary), expected);
}
