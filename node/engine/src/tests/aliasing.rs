//! A snapshot holds an alias of each heavy value that it saves. This is short enough to run under Miri.

use crate::store::keyspace::Defragmentation;
use crate::testing::Fixture;

#[test]
fn a_value_may_change_move_or_go_while_a_snapshot_saves_it() {
    let mut fixture = Fixture::new();
    let long = "m".repeat(9000);
    fixture.run("SETRANGE string 70000 x");
    for member in 0..9 {
        fixture.run(&format!("ZADD scores {member} {member}{long}"));
    }
    let expected = fixture.engine.keyspace.digest();

    let mut slices = Vec::new();
    let mut round = Defragmentation::default();
    fixture.engine.keyspace.begin_snapshot(None).unwrap();
    for command in ["APPEND string y", "ZPOPMIN scores", "RENAME scores other", "ZADD other 5 new", "DEL string other"]
    {
        fixture.run(command);
        assert!(fixture.engine.keyspace.advance_snapshot(4096, &mut slices));
        fixture.engine.keyspace.reallocate_some(&mut round);
    }
    while fixture.engine.keyspace.advance_snapshot(4096, &mut slices) {}
    fixture.engine.keyspace.end_snapshot();
    assert_eq!(fixture.restore(slices).keyspace.digest(), expected);
}
