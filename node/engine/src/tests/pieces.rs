//! Heavy values of every type are saved in short slices while they change, and load again piece by piece.

use fastrand::Rng;
use picket_rdb::{Record, read_fragment};

use crate::keyspace::{Entry, Slice};
use crate::testing::Bench;
use crate::types;

const KEYS: [&str; 7] = ["string", "list", "set", "zset", "hash", "stream", "bloom"];
const ITEMS: usize = 3000;
const BUDGET: usize = 2000;

/// One heavy value of each type.
fn filled() -> Bench {
    let mut bench = Bench::new();
    bench.check("SETRANGE string 150000 x \n BF.RESERVE bloom 0.0000001 20 EXPANSION 2000");
    for item in 1..=ITEMS {
        let text = text(item);
        bench.run(&format!("RPUSH list {text}"));
        bench.run(&format!("SADD set {text}"));
        bench.run(&format!("ZADD zset {} {text}", item % 50));
        bench.run(&format!("HSET hash {item} {text}"));
        bench.run(&format!("XADD stream {item} item {text}"));
    }
    (0..100).for_each(|item| _ = bench.run(&format!("BF.ADD bloom {item}")));
    bench.check("HEXPIRE hash 5000 FIELDS 2 1 2 \n EXPIRE set 5000");
    for group in ["g0", "g1"] {
        bench.run(&format!("XGROUP CREATE stream {group} 0"));
        bench.run(&format!("XREADGROUP GROUP {group} c0 COUNT 1500 STREAMS stream >"));
        bench.run(&format!("XREADGROUP GROUP {group} c1 COUNT 300 STREAMS stream >"));
    }
    for key in KEYS {
        assert!(bench.engine.db.entry(key.as_bytes()).unwrap().is_heavy(), "{key}");
    }
    bench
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

/// Each key of the snapshot, built from pieces of about `piece_len` bytes. Also says how many pieces there were.
fn load_in_pieces(bench: &Bench, mut slices: Vec<Slice>, piece_len: usize) -> (Vec<Entry>, usize) {
    slices.sort_by_key(|slice| slice.sequence);
    let records: Vec<u8> = slices.into_iter().flat_map(|slice| slice.bytes).collect();
    let mut reader = read_fragment(&records[..]).unwrap().in_pieces(piece_len);
    let packing = &bench.engine.db.settings.packing;
    let mut entries: Vec<Entry> = Vec::new();
    let mut pieces = 0;
    while let Some(record) = reader.next_record().unwrap() {
        let Record::Piece(piece) = record else { panic!("{record:?} came whole") };
        if piece.is_first {
            entries.push(types::load_first_piece(piece.key, piece.extent, packing).unwrap());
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
        let (mut rng, mut bench, mut slices) = (Rng::with_seed(seed), filled(), Vec::new());
        let expected = bench.engine.db.digest();
        bench.engine.db.begin_snapshot(None).unwrap();
        while bench.engine.db.advance_snapshot(BUDGET, &mut slices) {
            for _ in 0..rng.u64(..=seed + 1) {
                for command in random_write(&mut rng).split(';') {
                    bench.run(command);
                }
            }
            bench.now += 1;
            if rng.u8(..4) == 0 {
                bench.engine.db.hurry_snapshot();
                bench.engine.db.relieve_snapshot(BUDGET, &mut slices);
            }
        }
        bench.engine.db.end_snapshot();
        let longest = slices.iter().map(|slice| slice.bytes.len()).max().unwrap();
        assert!(longest < 20_000, "seed {seed}: a slice of {longest} bytes");
        assert_eq!(bench.restore(slices).db.digest(), expected, "seed {seed}");
    }
}

#[test]
fn a_table_that_shrinks_or_grows_under_the_walk_gives_each_member_once() {
    for write in ["SPOP set 30", "SADD set NEW"] {
        let (mut bench, mut slices) = (Bench::new(), Vec::new());
        (0..ITEMS).for_each(|item| _ = bench.run(&format!("SADD set {}", text(item))));
        let expected = bench.engine.db.digest();
        bench.engine.db.begin_snapshot(None).unwrap();
        while bench.engine.db.advance_snapshot(BUDGET, &mut slices) {
            let new: String = (0..30).map(|item| format!(" {}:{item}", slices.len())).collect();
            bench.run(&write.replace("NEW", &new));
        }
        bench.engine.db.end_snapshot();
        assert_eq!(bench.restore(slices).db.digest(), expected, "{write}");
    }
}

#[test]
fn a_snapshot_that_is_given_up_leaves_the_values_fit_for_the_next() {
    let (mut rng, mut bench, mut slices) = (Rng::with_seed(1), filled(), Vec::new());
    bench.engine.db.begin_snapshot(None).unwrap();
    bench.engine.db.advance_snapshot(BUDGET, &mut Vec::new());
    (0..300).for_each(|_| random_write(&mut rng).split(';').for_each(|command| _ = bench.run(command)));
    bench.engine.db.abandon_snapshot();
    while bench.engine.db.advance_snapshot(BUDGET, &mut Vec::new()) {}
    bench.engine.db.end_snapshot();

    bench.engine.db.begin_snapshot(None).unwrap();
    while bench.engine.db.advance_snapshot(BUDGET, &mut slices) {}
    bench.engine.db.end_snapshot();
    assert_eq!(bench.restore(slices).db.digest(), bench.engine.db.digest());
}

#[test]
fn each_type_loads_from_pieces() {
    let (mut bench, mut slices) = (filled(), Vec::new());
    bench.engine.db.begin_snapshot(None).unwrap();
    while bench.engine.db.advance_snapshot(BUDGET, &mut slices) {}
    bench.engine.db.end_snapshot();

    let (entries, pieces) = load_in_pieces(&bench, slices, 10_000);
    assert!(entries.len() == KEYS.len() && pieces > 10 * KEYS.len(), "{pieces} pieces");
    for entry in entries {
        let original = bench.engine.db.entry(entry.key()).unwrap();
        assert_eq!((entry.digest(), entry.next_deadline()), (original.digest(), original.next_deadline()));
    }
}
