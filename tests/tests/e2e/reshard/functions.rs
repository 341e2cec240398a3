//! Function libraries and cached scripts go with the slots.

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Server, until};

use super::TRAVELLER;
use super::job::MoveJob;

fn load(node: &Server, library: &str, function: &str, result: &str) {
    let source = format!(
        "#!lua name={library}\nredis.register_function{{function_name='{function}', flags={{'no-writes'}}, \
         callback=function() return '{result}' end}}"
    );
    node.client().call::<()>(("FUNCTION", "LOAD", "REPLACE", source));
}

fn fcall(node: &Server, function: &str) -> String {
    node.client().text(&format!("FCALL_RO {function} 0"))
}

#[test]
fn the_target_and_its_replica_get_the_libraries_as_they_are_when_the_slot_changes_hands() {
    let cluster = Deployment::cluster(2, 1);
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    let replica = cluster.replicas_of(target)[0];
    for node in [source, target] {
        load(node, "common", "common", "common");
    }
    load(target, "own", "own", "own");
    load(source, "replaced", "replaced", "old");
    load(source, "deleted", "deleted", "deleted");
    let sha: String = source.client().call(("SCRIPT", "LOAD", "return KEYS[1]"));

    let job = MoveJob::begin_held(&cluster, source, target);
    load(source, "replaced", "replaced", "new");
    assert_eq!(source.client().text("FUNCTION DELETE deleted"), "OK");
    job.release();
    job.outcome().success();

    assert_eq!(target.client().text(&format!("FCALL replaced 1 {TRAVELLER}")), "new");
    assert_eq!(target.client().text(&format!("EVALSHA {sha} 1 {TRAVELLER}")), TRAVELLER);
    let has_them = |node| {
        let results = ["common", "own", "replaced", "deleted"].map(|function| fcall(node, function));
        results == ["common", "own", "new", "ERR Function not found"]
    };
    assert!(has_them(target));
    until("the replica to have them", || has_them(replica));
    replica.kill();
    target.restart();
    until("the target to have them after a restart", || has_them(target));
}

#[test]
fn a_conflict_stops_the_move_and_overwrites_nothing() {
    let cluster = Deployment::cluster(2, 0);
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    let slot = key_slot(TRAVELLER.as_bytes());
    let reshard = || cluster.cli(&format!("reshard --slots {slot} --to {} --yes", target.address()));
    load(source, "shop", "price", "source");
    load(target, "shop", "price", "target");
    let complaint = reshard().failure();
    assert!(complaint.contains("function library shop differs"), "{complaint}");
    assert_eq!([fcall(source, "price"), fcall(target, "price")], ["source", "target"]);

    load(target, "shop", "price", "source");
    reshard().success();
}
