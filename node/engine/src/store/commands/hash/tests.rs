use std::collections::BTreeMap;

use picket_commands::Millis;

use crate::Role;
use crate::store::keyspace::PARTS_AT_ONCE;
use crate::testing::Fixture;

/// Runs a transcript on a packed hash, and again on a large one.
#[track_caller]
fn check_both_forms(transcript: &str) {
    for most_packed in [512, 0] {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| settings.packing.hash_max_entries = most_packed);
        fixture.check(transcript);
    }
}

#[test]
fn fields_are_set_counted_and_deleted() {
    check_both_forms(
        r#"HSET h a 1 b x a 2 => 2
        HSET h a 1 b => -ERR wrong number of arguments for 'hset' command
        HSETNX h a 3 => 0
        HINCRBY h a 9223372036854775806 => -ERR increment or decrement would overflow
        HINCRBY h b 1 => -ERR hash value is not an integer
        HINCRBYFLOAT h a 0.1 => "2.1"
        HMGET h a none => ["2.1", nil]
        HSCAN h 0 MATCH b => ["0", ["b", "x"]]
        HGETDEL h FIELDS 2 b b => ["x", nil]
        HRANDFIELD h -2 WITHVALUES => ["a", "2.1", "a", "2.1"]
        HDEL h a b => 1
        HINCRBYFLOAT h a inf => -ERR value is NaN or Infinity
        DBSIZE => 0"#,
    );
}

#[test]
fn fields_expire_by_themselves() {
    check_both_forms(
        r#"HSETEX h PX 1001 FIELDS 2 a 1 b 2 => 1
        HSETEX h FNX FIELDS 2 a 1 c 3 => 0
        HSETEX h FNX EX 1 FIELDS => -ERR wrong number of arguments for 'hsetex' command
        HSET h c 3 d 4
        HINCRBY h a 1 => 2
        HSET h b 2
        HTTL h FIELDS 3 a b z => [2, -1, -2]
        HPEXPIRE h 500 GT FIELDS 2 a b => [0, 0]
        HPEXPIRE h 500 FIELDS 2 a b LT => [1, 1]
        HPERSIST h FIELDS 2 b c => [1, -1]
        HEXPIRE h 0 FIELDS 2 d d => [2, -2]
        HGETEX h PX 600 FIELDS 2 b c => ["2", "3"]
        HPEXPIREAT h 70368744177664 FIELDS 1 a => -ERR invalid expire time in 'hpexpireat' command
        +501ms
        HLEN h => 2
        HSETEX h EX 0 FIELDS 1 b 5 => 1
        HGETALL h => ["c", "3"]
        +100ms
        HGET h c => nil
        DBSIZE => 0"#,
    );
}

#[test]
fn a_replica_hides_expired_fields_and_removes_none() {
    let mut fixture = Fixture::new();
    fixture.check("HSET h a 1 \n HSETEX h PX 10 FIELDS 1 b 2 \n +11ms");
    fixture.engine.set_role(Role::Replica);
    fixture.check(
        r#"HGETALL h => ["a", "1"]
        HRANDFIELD h 2 => ["a"]
        HPTTL h FIELDS 1 b => [-2]"#,
    );
    assert_eq!(fixture.log.len(), 2);
}

#[test]
fn a_crowd_of_expired_fields_goes_in_steps_and_is_never_seen() {
    let mut fixture = Fixture::new();
    let count = 8 * PARTS_AT_ONCE;
    (1..count).for_each(|field| fixture.check(&format!("HSETEX h PX 9 FIELDS 1 f{field} 7")));
    fixture.check("HSET h stays 0 \n HSETEX h PX 10 FIELDS 1 last 7 \n +11ms \n HINCRBY h last 1 => 1 \n HDEL h stays");
    assert_eq!(fixture.run("HLEN h"), (count - 3 * PARTS_AT_ONCE).to_string());
    fixture.check(r#"HVALS h => ["1"]"#);
    assert!(fixture.batch(|engine| engine.reclaimer().expire_some(usize::MAX)).is_complete);
    fixture.engine.set_role(Role::Replica);
    fixture.check("HLEN h => 1");
}

#[test]
fn a_hash_behaves_like_a_map_as_it_grows_and_expires() {
    for (seed, most_packed) in [(1, 512), (2, 12)] {
        let (mut fixture, mut rng) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        fixture.configure(|settings| {
            (settings.packing.hash_max_entries, settings.packing.hash_max_value) = (most_packed, 300)
        });
        let mut model = BTreeMap::<String, (String, Option<Millis>)>::new();
        for _ in 0..1500 {
            fixture.now += 1;
            model.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= fixture.now));
            let (name, value) = (
                format!("f{}", rng.u8(..120)),
                "v".repeat(if rng.u8(..20) == 0 { rng.usize(235..=300) } else { rng.usize(1..=70) }),
            );
            let deadline = fixture.now + rng.u64(1..100);
            match rng.u8(..5) {
                0 => {
                    fixture.check(&format!("HSET h {name} {value}"));
                    model.insert(name, (value, None));
                }
                1 => {
                    fixture.check(&format!("HSETEX h PXAT {deadline} FIELDS 1 {name} {value}"));
                    model.insert(name, (value, Some(deadline)));
                }
                2 => {
                    fixture.check(&format!("HPEXPIREAT h {deadline} FIELDS 1 {name}"));
                    model.entry(name).and_modify(|field| field.1 = Some(deadline));
                }
                3 => {
                    fixture.check(&format!("HPERSIST h FIELDS 1 {name}"));
                    model.entry(name).and_modify(|field| field.1 = None);
                }
                _ => fixture.check(&format!("HDEL h {name} => {}", u8::from(model.remove(&name).is_some()))),
            }
            fixture.check(&format!("HLEN h => {}", model.len()));
            if let Some((name, (value, deadline))) = rng.choice(&model) {
                fixture.check(&format!("HGET h {name} => {value:?}"));
                fixture.check(&format!("HPEXPIRETIME h FIELDS 1 {name} => [{}]", deadline.map_or(-1, |at| at as i64)));
            }
        }
    }
}
