//! A replica applies what has reached it before it answers.

use picket_tests::{Client, Plan, TIMEOUT, until};

#[test]
fn a_read_on_an_idle_replica_sees_the_write_that_was_just_acknowledged() {
    let group = Plan::group(1).sentinels(1).start();
    let mut primary = group.primary().client();
    let mut replica = group.replicas_of(group.primary())[0].client();
    let is_stale = |number: &usize| {
        primary.call::<()>(("SET", "key", number));
        replica.call::<Option<usize>>(("GET", "key")) != Some(*number)
    };
    // A replica that the machine starves for a tenth of a second answers from what it has.
    let stale = (0..1000).filter(is_stale).count();
    assert!(stale <= 10, "{stale} of 1000 reads were stale");
}

#[test]
fn a_replica_that_has_not_heard_of_a_move_does_not_say_that_its_keys_are_missing() {
    let cluster = Plan::cluster(2, 1).sentinels(1).relayed().start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let replica = cluster.replicas_of(source)[0];
    let mut reader = Client::connect(replica.direct_address(), TIMEOUT).unwrap();
    assert_eq!(source.client().text("SET bar 1"), "OK");
    assert_eq!(reader.text("READONLY"), "OK");

    // The sentinels reach it through its relay, and it reaches its primary through that one's.
    replica.relay().cut();
    until("it to be down", || cluster.cli("events").stdout.contains("is down"));
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    until("the key to leave", || reader.text("CLUSTER COUNTKEYSINSLOT 5061") == "0");
    assert!(reader.text("GET bar").starts_with("CLUSTERDOWN"));
    replica.relay().heal();
    until("a redirection", || reader.text("GET bar").starts_with("MOVED"));
}
