//! The records of a slot move.

use picket_tests::{Plan, until};

use super::digest;

#[test]
fn huge_values_arrive_unchanged_on_the_target_and_its_replica() {
    let cluster = Plan::cluster(2, 1).node_flags(&["--enable-debug-command", "yes"]).start();
    let (source, target) = (cluster.primary_of("{b}"), cluster.primary_of("{a}"));
    let (mut client, mut pipeline) = (source.client(), redis::pipe());
    for index in 0..1200 {
        let item = format!("{index:01000}");
        pipeline.rpush("{b}list", &item).sadd("{b}set", &item).zadd("{b}sorted", &item, f64::from(index) / 7.0);
        pipeline.hset("{b}hash", index, &item).append("{b}string", &item);
    }
    pipeline.exec(client.connection()).unwrap();
    assert_eq!(client.text("HEXPIRE {b}hash 9999 FIELDS 2 5 1100"), "[1, 1]");
    assert_eq!(client.text("EXPIRE {b}list 9999"), "1");
    assert_eq!(client.text("EXPIRE {b}string 9999"), "1");

    let before = digest(source);
    let slot = client.text("CLUSTER KEYSLOT b");
    cluster.cli(&format!("reshard --slots {slot} --to {} --yes", target.address())).success();
    assert_eq!(digest(target), before);
    until("the replica to show the slot", || digest(cluster.replicas_of(target)[0]) == before);
    until("the source to drop it", || client.text(&format!("CLUSTER COUNTKEYSINSLOT {slot}")) == "0");
}
