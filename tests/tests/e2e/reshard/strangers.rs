//! Slots never go to another cluster's node, even if that has the target's address and expects a move.

use picket_protocol::slot::key_slot;
use picket_tests::Plan;

use super::TRAVELLER;
use super::job::MoveJob;

#[test]
fn another_clusters_target_at_the_same_address_takes_no_keys() {
    let ours = Plan::cluster(2, 0).sentinels(1).relayed().start();
    let theirs = Plan::cluster(2, 0).sentinels(1).start();
    let (source, target, stranger) = (&ours.nodes[1], &ours.nodes[0], &theirs.nodes[0]);
    assert_eq!(source.client().text(&format!("SET {TRAVELLER} ours")), "OK");
    let their_job = MoveJob::begin_held(&theirs, &theirs.nodes[1], stranger);
    target.relay().redirect(stranger.address());

    let outcome = ours.cli(&format!("reshard --slots {} --to 1 --yes", key_slot(TRAVELLER.as_bytes())));
    assert_eq!(source.client().text(&format!("GET {TRAVELLER}")), "ours");
    assert!(outcome.failure().contains("does not take the slots"));
    their_job.release();
    their_job.outcome().success();
    assert_eq!(stranger.client().text(&format!("GET {TRAVELLER}")), "nil");
}
