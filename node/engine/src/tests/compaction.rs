use crate::keyspace::Compaction;
use crate::testing::Bench;

const WRITES: [&str; 5] = ["HSET hash # v", "SADD set m#", "ZADD zset # m#", "RPUSH list #", "XADD stream * field #"];

fn with_large_values() -> Bench {
    let mut bench = Bench::new();
    bench.check("SETRANGE string 100000 x \n BF.ADD bloom x \n SET packed v EX 100");
    (0..2000).for_each(|member| write_each(&mut bench, member));
    bench.check("HEXPIRE hash 100 FIELDS 1 7 \n COPY zset shared");
    bench
}

fn write_each(bench: &mut Bench, member: usize) {
    WRITES.iter().for_each(|write| bench.check(&write.replace('#', &member.to_string())));
}

#[test]
fn a_round_takes_large_values_in_steps_and_changes_no_data() {
    let (mut bench, mut round) = (with_large_values(), Compaction::default());
    bench.check("DEL shared");
    let digest = bench.engine.db.digest();
    assert!((0..).take_while(|_| bench.engine.db.reallocate_some(&mut round)).count() > 3);
    assert_eq!(bench.engine.db.digest(), digest);
    bench.check("+100001ms \n HGET hash 7 => nil \n ZRANK zset m1999 => 1999");
}

/// Dropping the bench checks its data against its log.
#[test]
fn values_may_change_or_go_between_the_steps() {
    let mut bench = with_large_values();
    for change in ["ZREMRANGEBYRANK zset 0 1500", "LTRIM list 0 5", "SET set v", "SWAPDB 0 1", "DEL hash"] {
        for steps in 1..5 {
            let mut round = Compaction::default();
            (0..steps).for_each(|_| _ = bench.engine.db.reallocate_some(&mut round));
            bench.check(change);
            while bench.engine.db.reallocate_some(&mut round) {}
        }
    }
    bench.check("ZCARD shared => 2000 \n ZCARD zset => 0 \n LLEN list => 6 \n XLEN stream => 2000");
}
