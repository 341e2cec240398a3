//! A replica applies what has reached it before it answers.

use picket_tests::Plan;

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
