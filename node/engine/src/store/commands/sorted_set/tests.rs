use std::collections::BTreeMap;

use crate::testing::Fixture;

/// Runs a transcript on packed sets, then on large ones.
#[track_caller]
fn check_both_forms(transcript: &str) {
    for max_entries in [128, 0] {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| settings.packing.zset_max_entries = max_entries);
        fixture.check(transcript);
    }
}

#[test]
fn scores_have_the_digits_of_redis() {
    check_both_forms(
        r#"ZADD z 0.347485839085414 a => 1
        ZSCORE z a => "0.34748583908541397"
        ZINCRBY z 1e23 b => "99999999999999990000000""#,
    );
    let mut fixture = Fixture::new();
    fixture.check("ZADD z 0.1 a");
    fixture.check(r#"ZSCAN z 0 => ["0", ["a", "0.1"]]"#);
    fixture.check(&format!("ZADD z 1 {}", "b".repeat(65)));
    fixture.check(r#"ZSCAN z 0 MATCH a => ["0", ["a", "0.10000000000000001"]]"#);
}

#[test]
fn a_sorted_set_behaves_like_its_model_as_it_outgrows_its_packing() {
    let (mut fixture, mut rng, mut model) = (Fixture::new(), fastrand::Rng::with_seed(1), BTreeMap::new());
    for step in 0..1500 {
        let name = format!("m{}", rng.u32(..10 + step / 5));
        let score = f64::from(rng.i8(-5..5)) * [0.25, 1.0, 1e3, 1e12, 1e17][rng.usize(..5)];
        if rng.u8(..4) == 0 {
            fixture.check(&format!("ZREM z {name} => {}", u8::from(model.remove(&name).is_some())));
            continue;
        }
        let changed = u8::from(model.insert(name.clone(), score) != Some(score));
        let rank = model.iter().filter(|&(other, other_score)| (other_score, other) < (&score, &name)).count();
        let tied = model.values().filter(|&&other| other == score).count();
        fixture.check(&format!(
            r#"ZADD z CH {score} {name} => {changed}
            ZRANK z {name} => {rank}
            ZRANGE z {rank} {rank} => ["{name}"]
            ZCOUNT z {score} {score} => {tied}"#
        ));
    }
    assert_eq!(fixture.engine.keyspace.stored(b"z").unwrap().encoding(), "skiplist");
}

#[test]
fn zadd_obeys_its_options() {
    check_both_forms(
        r#"ZADD z XX 1 a => 0
        DBSIZE => 0
        ZADD z 1 a inf b x c => -ERR value is not a valid float
        ZADD z 1 a inf b -0 c => 3
        ZADD z NX 5 a => 0
        ZADD z GT CH 0 a 2 c 3 d => 2
        ZADD z LT INCR 1 a => nil
        ZINCRBY z 0.5 a => "1.5"
        ZINCRBY z -inf b => -ERR resulting score is not a number (NaN)
        ZADD z NX GT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZADD z NX CH => -ERR syntax error
        ZMSCORE z a b none => ["1.5", "inf", nil]
        ZREVRANK z c WITHSCORE => [2, "2"]
        ZSCAN z 0 MATCH a => ["0", ["a", "1.5"]]
        ZREM z a b c d e => 4
        DBSIZE => 0"#,
    );
}

#[test]
fn ranges_go_by_rank_score_or_name() {
    check_both_forms(
        r#"ZADD z 1 a 2 b 2 c 4 d => 4
        ZRANGE z -3 1 WITHSCORES => ["b", "2"]
        ZRANGE z 0 2 REV => ["d", "c", "b"]
        ZRANGE z (1 +inf BYSCORE LIMIT 1 -1 => ["c", "d"]
        ZREVRANGEBYSCORE z (4 "" LIMIT 1 5 => ["b", "a"]
        ZRANGEBYSCORE z -inf inf LIMIT -1 1 => []
        ZRANGEBYSCORE z 3 2 => []
        ZRANGEBYSCORE z nan 2 => -ERR min or max is not a float
        ZRANGE z [c (a BYLEX REV => ["c", "b"]
        ZLEXCOUNT z - (c => 2
        ZRANGE z 0 1 LIMIT 0 1 => -ERR syntax error, LIMIT is only supported...
        ZRANGESTORE copy z [b + BYLEX LIMIT 0 2 => 2
        ZRANGESTORE copy z 9 9 => 0
        ZREMRANGEBYLEX z [a (b => 1
        ZREMRANGEBYSCORE z 2 2 => 2
        ZREMRANGEBYRANK z 0 -1 => 1
        DBSIZE => 0"#,
    );
}

#[test]
fn writes_by_name_are_logged_by_rank() {
    let mut fixture = Fixture::new();
    fixture.check("ZADD z 0 a 0 b 0 c \n ZRANGESTORE copy z + (a BYLEX REV => 2");
    assert_eq!(fixture.last_logged(), "ZRANGESTORE copy z 1 2");
    fixture.check("ZRANGESTORE copy z - (a BYLEX => 0 \n ZREMRANGEBYLEX z - [b => 2");
    assert_eq!(fixture.last_logged(), "ZREMRANGEBYRANK z 0 1");
}

#[test]
fn pops_take_from_either_end_and_serve_waiters_in_turn() {
    check_both_forms(
        r#"b> BZPOPMAX none z 0 => (blocked)
        c> BZMPOP 0 1 z MIN COUNT 2 => (blocked)
        ZADD z 1 a 2 b 3 c 4 d 5 e => 5
        b> => ["z", "e", "5"]
        c> => ["z", [["a", "1"], ["b", "2"]]]
        ZPOPMIN z 0 => []
        ZPOPMAX z 9 => ["d", "4", "c", "3"]
        ZPOPMIN z => []
        ZMPOP 1 z MAX => nil"#,
    );
}

#[test]
fn sorted_sets_combine_with_weights_and_with_plain_sets() {
    check_both_forms(
        r#"ZADD x 1 a 2 b inf c => 3
        ZADD y 10 b -inf c 5 d => 3
        SADD s a b => 2
        ZUNION 2 x y WITHSCORES => ["c", "0", "a", "1", "d", "5", "b", "12"]
        ZINTER 3 x y s WEIGHTS 1 2 30 AGGREGATE MAX WITHSCORES => ["b", "30"]
        ZDIFF 2 x s WITHSCORES => ["c", "inf"]
        ZINTERCARD 2 x y LIMIT 1 => 1
        ZUNIONSTORE x 2 x s WEIGHTS 0 1 => 3
        ZRANGE x 0 -1 WITHSCORES => ["c", "0", "a", "1", "b", "1"]
        ZDIFFSTORE y 2 y y => 0
        ZUNIONSTORE y 1 x WITHSCORES => -ERR syntax error
        ZUNION 0 x => -ERR at least 1 input key is needed for 'zunion' command"#,
    );
}

#[test]
fn resp3_pairs_members_with_their_scores() {
    let mut fixture = Fixture::new();
    fixture.check("HELLO 3 \n ZADD z 1.5 a 2 b");
    fixture.check(
        r#"ZRANGE z 0 0 WITHSCORES => [["a", 1.5]]
        ZPOPMIN z => ["a", 1.5]
        ZRANDMEMBER z -2 WITHSCORES => [["b", 2.0], ["b", 2.0]]"#,
    );
    fixture.check("ZRANDMEMBER z -9223372036854770000 WITHSCORES => -ERR value is out of range");
}
