use crate::Role;
use crate::testing::Fixture;

fn sweep_all(fixture: &mut Fixture) -> usize {
    let mut examined = 0;
    loop {
        let sweep = fixture.batch(|engine| engine.reclaimer().expire_some(100));
        examined += sweep.examined;
        if sweep.is_complete {
            return examined;
        }
    }
}

#[test]
fn the_sweep_deletes_what_is_due_and_looks_only_then() {
    let mut fixture = Fixture::new();
    (0..4000).for_each(|key| _ = fixture.run(&format!("SET {key} v PX {}", if key % 2 == 0 { 10 } else { 1000 })));
    assert_eq!(sweep_all(&mut fixture), 0);
    fixture.now += 11;
    while sweep_all(&mut fixture) > 0 {}
    fixture.check("DBSIZE => 2000 \n +1000ms");
    while sweep_all(&mut fixture) > 0 {}
    fixture.check("DBSIZE => 0");
    assert_eq!(fixture.engine.keyspace.stats.expired_keys, 4000);
}

#[test]
fn writers_of_short_lived_keys_do_not_outrun_the_sweep() {
    const A_ROUND: usize = 3000;
    let mut fixture = Fixture::new();
    for round in 0..20 {
        (0..A_ROUND).for_each(|key| _ = fixture.call(&["SET", &format!("{round}:{key}"), "v", "PX", "25"]));
        fixture.now += 10;
        fixture.batch(|engine| engine.reclaimer().expire_some(100));
    }
    assert!(
        fixture.engine.keyspace.total_keys() < 6 * A_ROUND,
        "{} keys are left",
        fixture.engine.keyspace.total_keys()
    );
}

#[test]
fn a_replica_hides_an_expired_key_and_leaves_deleting_it_to_the_log() {
    let mut fixture = Fixture::new();
    fixture.check("SET k v PX 10 \n +20ms");
    fixture.batch(|engine| engine.set_role(Role::Replica));
    sweep_all(&mut fixture);
    fixture.check("GET k => nil \n KEYS * => [] \n DBSIZE => 1 \n SET k w => -READONLY...");

    let extension = (fixture.now - 15, b"*3\r\n$7\r\nPEXPIRE\r\n$1\r\nk\r\n$3\r\n100\r\n".to_vec());
    fixture.batch(|engine| engine.replay(extension.0, &extension.1)).unwrap();
    fixture.log.push(extension);
    fixture.check("PTTL k => 85");
}

#[test]
fn a_sweep_is_not_complete_until_it_has_seen_the_segments_that_merges_moved() {
    let mut fixture = Fixture::new();
    (0..10_000).for_each(|key| _ = fixture.run(&format!("SET {key} v PX 10")));
    fixture.now += 11;
    fixture.batch(|engine| while !engine.reclaimer().expire_some(500).is_complete {});
    fixture.check("DBSIZE => 0");
}

#[test]
fn the_fields_of_one_hash_and_other_keys_do_not_hold_each_other_up() {
    const FILL: &str = "for i = 1, 20000 do redis.call('hsetex', 'h', 'px', 10, 'fields', 1, i, i) end \
        for i = 1, 3000 do redis.call('set', i, i, 'px', 10) end";
    let mut fixture = Fixture::new();
    fixture.call(&["EVAL", FILL, "0"]);
    fixture.check("HSET h stays v \n +11ms");
    let mut slices = 0;
    while fixture.engine.keyspace.total_keys() > 1 {
        assert!(fixture.batch(|engine| engine.reclaimer().expire_some(500)).is_fruitful());
        slices += 1;
    }
    assert!(slices < 20, "{slices}");
    while let sweep = fixture.batch(|engine| engine.reclaimer().expire_some(500))
        && !sweep.is_complete
    {
        slices += 1;
    }
    assert!(slices < 45, "{slices}");
    assert!(fixture.engine.keyspace.stored(b"h").unwrap().next_deadline().is_none());
}
