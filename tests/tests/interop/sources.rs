//! Taking data out of a Redis Cluster, and out of a Redis that Redis Sentinel watches.

use std::fs;

use picket_protocol::slot::key_slot;
use picket_tests::{Outcome, Ports, Program, Server, scratch_folder, until};

fn started(program: Program, flags: &[&str]) -> Server {
    let server = Server::new(program, &[flags, &["--save", "", "--repl-diskless-sync-delay", "0"]].concat());
    server.start();
    server
}

fn import(target: &Server, rest: &str) -> Outcome {
    let line = format!("import --node {} {rest}", target.address());
    Program::Cli.run(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn a_redis_cluster_is_imported_only_whole_and_at_rest() {
    let buses = Ports::reserve(2);
    let [first, second] = [0, 1].map(|at| {
        started(Program::Redis, &["--cluster-enabled", "yes", "--cluster-port", &(buses.first() + at).to_string()])
    });
    first.client().text("CLUSTER ADDSLOTSRANGE 0 8191");
    second.client().text("CLUSTER ADDSLOTSRANGE 8192 16383");
    second.client().text(&format!("CLUSTER MEET 127.0.0.1 {} {}", first.port(), buses.first()));
    until("the cluster to form", || first.client().text("SET b 1") == "OK" && second.client().text("SET a 1") == "OK");
    let (target, both) = (started(Program::Node, &[]), format!("{} {}", first.address(), second.address()));

    let said = import(&target, &first.address().to_string()).failure();
    assert!(said.contains(&format!("name {} too", second.address())), "{said}");

    let (slot, heir) = (key_slot(b"b"), second.client().text("CLUSTER MYID"));
    assert_eq!(first.client().text(&format!("CLUSTER SETSLOT {slot} MIGRATING {heir}")), "OK");
    assert!(import(&target, &both).failure().contains("moving a slot"));
    assert_eq!(target.client().text("DBSIZE"), "0");

    first.client().text(&format!("CLUSTER SETSLOT {slot} STABLE"));
    import(&target, &both).success();
    assert_eq!(target.client().text("MGET a b"), "[1, 1]");
}

#[test]
fn a_user_that_may_only_replicate_can_import_a_standalone_server() {
    let (source, target) = (started(Program::Redis, &[]), started(Program::Node, &[]));
    source.client().text("ACL SETUSER copier on >word +sync +psync +replconf");
    source.client().text("SET a 1");
    import(&target, &format!("{} --source-user copier --source-password word", source.address())).success();
    assert_eq!(target.client().text("GET a"), "1");
}

#[test]
fn redis_sentinel_fails_over_as_if_no_node_were_following() {
    for peer in [Program::Redis, Program::Valkey] {
        let (primary, folder) = (started(peer, &[]), scratch_folder());
        let following = ["--replicaof", "127.0.0.1", &primary.port().to_string()];
        // The node would win on priority, if it were a candidate.
        let replica = started(peer, &[&following[..], &["--replica-priority", "200"]].concat());
        let node = started(Program::Node, &following);
        [&replica, &node].iter().for_each(|it| it.wait_for("master_link_status", "up"));

        let config = folder.path().join("sentinel.conf");
        let monitor = format!("sentinel monitor m 127.0.0.1 {} 1", primary.port());
        fs::write(&config, format!("{monitor}\nsentinel down-after-milliseconds m 1000\n")).unwrap();
        let sentinel = Server::new(peer, &[config.to_str().unwrap(), "--sentinel"]);
        sentinel.start();
        until("Sentinel to know the replica", || {
            sentinel.client().text("SENTINEL REPLICAS m").contains("slave-priority, 200")
        });

        primary.kill();
        until("the end of the failover", || sentinel.log().contains("+switch-master"));
        assert_eq!(replica.client().text("SET k 1"), "OK");
        assert!(!sentinel.log().contains(&format!("127.0.0.1:{}", node.port())), "{}", sentinel.log());
    }
}
