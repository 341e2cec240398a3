use crate::store::keyspace::Defragmentation;
use crate::testing::Fixture;

const WRITES: [&str; 5] = ["HSET hash # v", "SADD set m#", "ZADD zset # m#", "RPUSH list #", "XADD stream * field #"];

fn with_large_values() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.check("SETRANGE string 100000 x \n BF.ADD bloom x \n SET packed v EX 100");
    (0..2000).for_each(|member| write_each(&mut fixture, member));
    fixture.check("HEXPIRE hash 100 FIELDS 1 7 \n COPY zset shared");
    fixture
}

fn write_each(fixture: &mut Fixture, member: usize) {
    WRITES.iter().for_each(|write| fixture.check(&write.replace('#', &member.to_string())));
}

#[test]
fn a_round_takes_large_values_in_steps_and_changes_no_data() {
    let (mut fixture, mut round) = (with_large_values(), Defragmentation::default());
    fixture.check("DEL shared");
    let digest = fixture.engine.keyspace.digest();
    assert!((0..).take_while(|_| fixture.engine.keyspace.reallocate_some(&mut round)).count() > 3);
    assert_eq!(fixture.engine.keyspace.digest(), digest);
    fixture.check("+100001ms \n HGET hash 7 => nil \n ZRANK zset m1999 => 1999");
}

/// Dropping the fixture checks its data against its log.
#[test]
fn values_may_change_or_go_between_the_steps() {
    let mut fixture = with_large_values();
    for change in ["ZREMRANGEBYRANK zset 0 1500", "LTRIM list 0 5", "SET set v", "SWAPDB 0 1", "DEL hash"] {
        for steps in 1..5 {
            let mut round = Defragmentation::default();
            (0..steps).for_each(|_| _ = fixture.engine.keyspace.reallocate_some(&mut round));
            fixture.check(change);
            while fixture.engine.keyspace.reallocate_some(&mut round) {}
        }
    }
    fixture.check("ZCARD shared => 2000 \n ZCARD zset => 0 \n LLEN list => 6 \n XLEN stream => 2000");
}
