//! A restarted log counts as complete, and its node may be promoted over the replicas, only if it is.

use picket_tests::{Deployment, Server, eventually, until};

use super::{check, contents, count_existing, edit, lineage, log_file, position_of, write_keys, write_over};

#[test]
fn a_kill_or_a_shutdown_keeps_the_lineage() {
    let node = Server::node(&[]);
    let first = lineage(&node);
    write_keys(&node, "key", 3);
    node.restart();
    node.restart();
    super::rewrite(&node);
    write_keys(&node, "key", 3);
    node.restart();
    assert!(node.terminate().success());
    node.start();
    assert_eq!(lineage(&node), first);
}

#[test]
fn a_tail_that_lost_whole_records_within_one_boot_is_incomplete() {
    let node = Server::node(&["--appendfsync", "no"]);
    let first = lineage(&node);
    check(&node, "SET kept 1 => OK");
    let len = log_file(&node, "tail").metadata().unwrap().len();
    check(&node, "SET lost 1 => OK");
    node.kill();
    edit(&log_file(&node, "tail"), |bytes| bytes.truncate(len as usize));
    node.start();
    check(&node, "MGET kept lost => [1, nil]");
    assert_ne!(lineage(&node), first);
}

#[test]
fn a_folder_that_is_put_back_from_a_copy_is_incomplete() {
    let stop = |node: &Server| assert!(node.terminate().success());
    for end in [Server::kill, stop] {
        let node = Server::node(&[]);
        let (first, log) = (lineage(&node), node.dir().join("log"));
        end(&node);
        let copy = contents(&log);
        node.start();
        check(&node, "SET lost 1 => OK");
        end(&node);
        write_over(&log, &copy);
        node.start();
        assert_ne!(lineage(&node), first);
    }
}

#[test]
fn a_primary_that_lost_the_end_of_its_log_is_not_promoted_before_its_replica_is_back() {
    let group = Deployment::group(1);
    group.wait_until_whole();
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    let keys = write_keys(primary, "key", 20);
    let mut client = primary.client();
    client.call::<()>(("SET", "last", 1));
    client.call::<()>(("WAITAOF", 0, 1, 0));
    group.servers().for_each(Server::kill);
    edit(&log_file(primary, "tail"), |bytes| bytes.truncate(position_of("key:10", bytes)));

    group.sentinels.iter().for_each(Server::spawn);
    primary.start();
    let reason = format!("may be only on {}", replica.address());
    until("the shard to wait for the replica", || group.cli("status").stdout.contains(&reason));
    replica.start();
    eventually("the replica to take over", || replica.probe::<()>(("SET", "probe", 1)));
    assert_eq!(count_existing(replica, &keys), keys.len());
}
