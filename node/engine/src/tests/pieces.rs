//! Heavy values of every type are saved in short slices while they change, and load again piece by piece.

use fastrand::Rng;
use picket_rdb::{Record, ValueType, Version, read_fragment, write};

use super::allocator::{allocated, overshoot_during};
use crate::store::keyspace::{Entry, Slice};
use crate::testing::Fixture;

const KEYS: [&str; 7] = ["string", "list", "set", "zset", "hash", "stream", "bloom"];
const ITEMS: usize = 3000;
const BUDGET: usize = 2000;

/// One heavy value of each type.
fn filled() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.check("SETRANGE string 150000 x \n BF.RESERVE bloom 0.0000001 20 EXPANSION 2000");
    for item in 1..=ITEMS {
        let text = text(item);
        fixture.run(&format!("RPUSH list {text}"));
        fixture.run(&format!("SADD set {text}"));
        fixture.run(&format!("ZADD zset {} {text}", item % 50));
        fixture.run(&format!("HSET hash {item} {text}"));
        fixture.run(&format!("XADD stream {item} item {text}"));
    }
    (0..100).for_each(|item| _ = fixture.run(&format!("BF.ADD bloom {item}")));
    fixture.check("HEXPIRE hash 5000 FIELDS 2 1 2 \n EXPIRE set 5000");
    for group in ["g0", "g1"] {
        fixture.run(&format!("XGROUP CREATE stream {group} 0"));
        fixture.run(&format!("XREADGROUP GROUP {group} c0 COUNT 1500 STREAMS stream >"));
        fixture.run(&format!("XREADGROUP GROUP {group} c1 COUNT 300 STREAMS stream >"));
    }
    for key in KEYS {
        assert!(fixture.engine.keyspace.stored(key.as_bytes()).unwrap().is_heavy(), "{key}");
    }
    fixture
}

fn text(item: usize) -> String {
    format!("{item:040}")
}

/// One or more commands, separated by `;`.
fn random_write(rng: &mut Rng) -> String {
    let item = rng.usize(1..ITEMS + 200);
    let (text, few, group, consumer) = (text(item), rng.usize(1..40), rng.u8(..2), rng.u8(..3));
    let key = rng.choice(KEYS).unwrap();
    let writes = [
        format!("SETRANGE string {} {}", item * 50, text.repeat(few)),
        format!("SETBIT string {} 1; BITFIELD string INCRBY u13 {} 1", item * 401, item * 397),
        format!("APPEND string {text}"),
        format!("LPUSH list {text} {text}; RPUSH list {text}"),
        format!("LPOP list {few}"),
        format!("RPOP list {}", few * 3),
        format!("LSET list {} {}", item / 4, text.repeat(few)),
        format!("LINSERT list BEFORE {text} {}", text.repeat(few)),
        format!("LREM list 0 {text}"),
        format!("SADD set {text} new{item}"),
        format!("SREM set {text}; SPOP set {few}"),
        format!("ZADD zset {few} {text}; ZINCRBY zset -{few} new{few}"),
        format!("ZREM zset {text}; ZPOPMAX zset 2; ZPOPMIN zset 2"),
        format!("ZREMRANGEBYRANK zset {item} {}", item + few),
        format!("HSET hash {item} changed new{item} 1"),
        format!("HDEL hash {item}; HPEXPIRE hash {few} FIELDS 1 {}", item + 1),
        format!("HPERSIST hash FIELDS 1 {few}"),
        format!("XADD stream {} item {}", ITEMS - 200 + item / 8, text.repeat(few)),
        format!("XDEL stream {item}; XTRIM stream MINID {}", item / 10),
        format!("XACK stream g{group} {item} {}", item / 2),
        format!("XCLAIM stream g{group} c{consumer} 0 {item} FORCE"),
        format!("XREADGROUP GROUP g{group} c{consumer} COUNT {few} STREAMS stream {}", ["0", ">"][item % 2]),
        format!("BF.ADD bloom {text}"),
    ];
    let newest: String = (ITEMS - 150..ITEMS + 250).map(|id| format!(" {id}")).collect();
    let rare_writes = [
        format!("XGROUP DELCONSUMER stream g{group} c{consumer}"),
        format!("XGROUP DESTROY stream g{group}; XGROUP CREATE stream g{group} 0"),
        format!("XDEL stream{newest}; XSETID stream {0} MAXDELETEDID 1; XADD stream {0}-1 a b", ITEMS - 151),
        format!("RENAME {key} aside; COPY aside copy REPLACE; RENAME aside {key}"),
        format!("COPY {key} copy REPLACE; DEL {key}; RENAME copy {key}"),
        format!("MOVE {key} 1; SWAPDB 0 1; SELECT 1"),
        "LTRIM list 400 -400".to_owned(),
    ];
    if rng.u8(..50) == 0 { rng.choice(rare_writes).unwrap() } else { rng.choice(writes).unwrap() }
}

fn snapshot_records(fixture: &mut Fixture) -> Vec<u8> {
    let mut slices: Vec<Slice> = Vec::new();
    fixture.engine.keyspace.begin_snapshot(None).unwrap();
    while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut slices) {}
    fixture.engine.keyspace.end_snapshot();
    slices.sort_by_key(|slice| slice.sequence);
    slices.into_iter().flat_map(|slice| slice.bytes).collect()
}

/// Each key of the snapshot, built from pieces of about `piece_len` bytes. Also says how many pieces there were.
fn load_in_pieces(fixture: &Fixture, records: &[u8], piece_len: usize) -> (Vec<Entry>, usize) {
    let mut reader = read_fragment(records).unwrap().in_pieces(piece_len);
    let packing = &fixture.engine.keyspace.settings.packing;
    let mut entries: Vec<Entry> = Vec::new();
    let mut pieces = 0;
    while let Some(record) = reader.next_record().unwrap() {
        let Record::Piece(piece) = record else { panic!("{record:?} came whole") };
        if piece.is_first {
            entries.push(Entry::load_first_piece(piece.key, piece.extent, packing).unwrap());
        } else {
            entries.last_mut().unwrap().add_piece(piece.key.value, piece.extent, packing).unwrap();
        }
        pieces += 1;
    }
    (entries, pieces)
}

#[test]
fn each_type_is_saved_as_it_was_while_no_writer_waits() {
    for seed in 0..6 {
        let (mut rng, mut fixture, mut slices) = (Rng::with_seed(seed), filled(), Vec::new());
        let expected = fixture.engine.keyspace.digest();
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut slices) {
            for _ in 0..rng.u64(..=seed + 1) {
                for command in random_write(&mut rng).split(';') {
                    fixture.run(command);
                }
            }
            fixture.now += 1;
            if rng.u8(..4) == 0 {
                fixture.engine.keyspace.hurry_snapshot();
                fixture.engine.keyspace.relieve_snapshot(BUDGET, &mut slices);
            }
        }
        fixture.engine.keyspace.end_snapshot();
        let longest = slices.iter().map(|slice| slice.bytes.len()).max().unwrap();
        assert!(longest < 20_000, "seed {seed}: a slice of {longest} bytes");
        assert_eq!(fixture.restore(slices).keyspace.digest(), expected, "seed {seed}");
    }
}

#[test]
fn a_table_that_shrinks_or_grows_under_the_walk_gives_each_member_once() {
    for write in ["SPOP set 30", "SADD set NEW"] {
        let (mut fixture, mut slices) = (Fixture::new(), Vec::new());
        (0..ITEMS).for_each(|item| _ = fixture.run(&format!("SADD set {}", text(item))));
        let expected = fixture.engine.keyspace.digest();
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut slices) {
            let new: String = (0..30).map(|item| format!(" {}:{item}", slices.len())).collect();
            fixture.run(&write.replace("NEW", &new));
        }
        fixture.engine.keyspace.end_snapshot();
        assert_eq!(fixture.restore(slices).keyspace.digest(), expected, "{write}");
    }
}

#[test]
fn a_snapshot_that_is_given_up_leaves_the_values_fit_for_the_next() {
    let (mut rng, mut fixture, mut slices) = (Rng::with_seed(1), filled(), Vec::new());
    fixture.engine.keyspace.begin_snapshot(None).unwrap();
    fixture.engine.keyspace.advance_snapshot(BUDGET, &mut Vec::new());
    (0..300).for_each(|_| random_write(&mut rng).split(';').for_each(|command| _ = fixture.run(command)));
    fixture.engine.keyspace.abandon_snapshot();
    while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut Vec::new()) {}
    fixture.engine.keyspace.end_snapshot();

    fixture.engine.keyspace.begin_snapshot(None).unwrap();
    while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut slices) {}
    fixture.engine.keyspace.end_snapshot();
    assert_eq!(fixture.restore(slices).keyspace.digest(), fixture.engine.keyspace.digest());
}

#[test]
fn each_type_loads_from_pieces() {
    let mut fixture = filled();
    let records = snapshot_records(&mut fixture);
    let (entries, pieces) = load_in_pieces(&fixture, &records, 10_000);
    assert!(entries.len() == KEYS.len() && pieces > 10 * KEYS.len(), "{pieces} pieces");
    for entry in entries {
        let original = fixture.engine.keyspace.stored(entry.key()).unwrap();
        assert_eq!((entry.digest(), entry.next_deadline()), (original.digest(), original.next_deadline()));
    }
}

#[test]
fn pending_entries_load_in_little_more_than_the_memory_that_they_keep() {
    let mut fixture = Fixture::new();
    fixture.check(
        "EVAL \"for i = 1, 20000 do redis.call('xadd', 's', '*', 'a', i) end\" 0
        XGROUP CREATE s g 0
        XREADGROUP GROUP g first COUNT 15000 STREAMS s >
        XREADGROUP GROUP g second STREAMS s >",
    );
    let records = snapshot_records(&mut fixture);
    let before = allocated();
    let mut entries = Vec::new();
    let overshoot = overshoot_during(|| entries = load_in_pieces(&fixture, &records, 10_000).0);
    let kept = (allocated() - before).cast_unsigned();
    assert!(overshoot < kept / 8, "{overshoot} bytes above the {kept} that stay");
    assert_eq!(entries[0].digest(), fixture.engine.keyspace.stored(b"s").unwrap().digest());
}

#[test]
fn a_mass_removal_hands_its_members_to_the_snapshot_and_copies_none() {
    let fields: String = (1..=2500).map(|item| format!(" {item}")).collect();
    let removals = ["ZREMRANGEBYRANK zset 0 2499", "ZPOPMAX zset 2500", "SPOP set 2500", &format!("HDEL hash{fields}")];
    for removal in removals {
        let mut fixture = filled();
        let mut slices = Vec::new();
        let expected = fixture.engine.keyspace.digest();
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        let key = removal.split(' ').nth(1).unwrap().as_bytes();
        let before = fixture.engine.keyspace.stored(key).unwrap().memory();
        fixture.check(removal);
        let removed = before - fixture.engine.keyspace.stored(key).unwrap().memory();
        let pinned = fixture.engine.keyspace.snapshot_memory();
        assert!(pinned < removed + removed / 4, "{removal:.30}: {pinned} bytes are pinned for {removed}");

        fixture.check(&format!("ZADD zset 1 {0} \n SADD set {0} \n HSET hash 1 again \n HDEL hash 1", text(1)));
        while fixture.engine.keyspace.advance_snapshot(BUDGET, &mut slices) {}
        fixture.engine.keyspace.end_snapshot();
        assert_eq!(fixture.restore(slices).keyspace.digest(), expected, "{removal:.30}");
    }
}

/// Pushes a payload onto the list `pieces`, as an import does.
fn push_pieces(fixture: &mut Fixture, payload: &[u8]) {
    for piece in [&[][..]].into_iter().chain(payload.chunks(50_001)) {
        fixture.call(&[&b"RPUSH"[..], b"pieces", piece]);
    }
}

#[test]
fn each_type_is_assembled_from_a_list() {
    let mut fixture = filled();
    for key in KEYS {
        let original = fixture.engine.keyspace.stored(key.as_bytes()).unwrap();
        let (payload, digest) = (original.dump(), original.value_digest());
        push_pieces(&mut fixture, &payload);
        fixture.check("PICKET.ASSEMBLE copy pieces 0 REPLACE => OK \n EXISTS pieces => 0");
        assert_eq!(fixture.engine.keyspace.stored(b"copy").unwrap().value_digest(), digest, "{key}");
    }
}

#[test]
fn a_value_is_assembled_in_the_memory_that_its_pieces_give_up() {
    let mut fixture = Fixture::new();
    fixture.check("EVAL \"for i = 1, 8000 do redis.call('rpush', 'list', ('x'):rep(1000)) end\" 0");
    let payload = fixture.engine.keyspace.stored(b"list").unwrap().dump();
    push_pieces(&mut fixture, &payload);
    let overshoot = overshoot_during(|| fixture.check("PICKET.ASSEMBLE copy pieces 0 => OK"));
    assert!(overshoot < payload.len() / 8, "{overshoot} bytes");
}

#[test]
fn pieces_that_hold_no_valid_value_change_no_other_key() {
    let mut payload = vec![ValueType::Set as u8];
    write::length(&mut payload, 2 * ITEMS);
    (0..ITEMS).chain(0..ITEMS).for_each(|item| write::string(&mut payload, text(item).as_bytes()));
    write::seal_payload(&mut payload, 0, Version::REDIS_5);
    let mut fixture = Fixture::new();
    push_pieces(&mut fixture, &payload);
    fixture.check(
        r#"SET key old
        PICKET.ASSEMBLE key pieces 0 REPLACE => -ERR Bad data format
        GET key => "old"
        EXISTS pieces => 0"#,
    );
}
