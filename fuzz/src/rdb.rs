//! RDB files and `RESTORE` payloads are refused, or give values on which commands work.
//!
//! A file's checksum is looked at only after its keys are read. A payload is given the right one.

use fastrand::Rng;
use picket_engine::keyspace::{Entry, Expiry};
use picket_engine::settings::Packing;
use picket_rdb::{Reader, Record, Version, has_header, read_libraries, write};

use crate::{Target, commands};

pub const TARGET: Target = Target { name: "rdb", check, enrich };

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../node/rdb/tests/fixtures");
const SERVERS: [&str; 5] = ["redis-6.2", "redis-7.0", "redis-7.4", "redis-8.8", "valkey-9.1"];
const FILE_HEADER_LEN: usize = 9;
const SEAL_LEN: usize = 10;

/// A line for each type: its name, and commands that work the key `k` hard.
const USES: &str = include_str!("uses.txt");

fn check(input: &[u8]) {
    if has_header(input) {
        return check_file(input);
    }
    let mut payload = input.to_vec();
    write::seal_payload(&mut payload, 0, Version::VALKEY_9);
    _ = read_libraries(&payload);
    // Most are refused, and an engine is slow to make.
    if picket_rdb::Decoder::default().payload(&payload).is_ok() {
        restore_and_use(&payload);
    }
}

fn check_file(file: &[u8]) {
    let Ok(mut reader) = Reader::new(file) else { return };
    while let Ok(Some(record)) = reader.next_record() {
        if let Record::Key(key) = record
            && let Ok(entry) = Entry::load(key.name, key.value, key.deadline, &Packing::default())
        {
            restore_and_use(&entry.dump());
        }
    }
}

fn restore_and_use(payload: &[u8]) {
    let mut fixture = commands::fixture();
    if payload.len().is_multiple_of(2) {
        fixture.configure(|settings| settings.packing = commands::TIGHT);
    }
    fixture.call(&[&b"RESTORE"[..], b"k", b"0", payload]);
    let kind = fixture.run("TYPE k");
    if let Some(uses) = USES.lines().find_map(|line| line.strip_prefix(&kind)) {
        commands::run(&mut fixture, format!("COPY k copy; {uses}").replace("; ", "\n").as_bytes());
    }
}

fn enrich(input: &mut Vec<u8>, rng: &mut Rng) {
    // What is made here replaces the input, so mostly leave that to be mutated.
    match rng.u8(..16) {
        0 | 1 => *input = record_of_a_real_server(rng),
        2 => *input = own_payload(rng),
        _ => input.push(rng.u8(..)),
    }
}

/// A file with just that record.
fn record_of_a_real_server(rng: &mut Rng) -> Vec<u8> {
    let file = std::fs::read(format!("{FIXTURES}/{}/dump.rdb", rng.choice(SERVERS).unwrap())).unwrap();
    let mut reader = Reader::new(&file[..]).unwrap();
    let mut ends = vec![FILE_HEADER_LEN];
    while reader.next_record().unwrap().is_some() {
        ends.push(reader.offset() as usize);
    }
    let index = rng.usize(1..ends.len());
    [&file[..FILE_HEADER_LEN], &file[ends[index - 1]..ends[index]]].concat()
}

/// Without its seal.
fn own_payload(rng: &mut Rng) -> Vec<u8> {
    let mut fixture = commands::fixture();
    commands::requests(rng, 30).iter().for_each(|request| commands::send(&mut fixture, &request.words));
    let first = fixture.engine.keyspace.visit(0, Expiry::Hide, |db| db.entries().next().map(Entry::dump));
    let Some(dump) = first else { return Vec::new() };
    dump[..dump.len() - SEAL_LEN].to_vec()
}
