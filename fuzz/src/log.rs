//! The log, as a file and on a replica's link, and the replay of what its records hold.
//!
//! An input is read as frames, as it is. It is also cut at each [`BREAK`] into the bodies of records, which are given
//! the right checksums. What follows the last break stays as it is, at the end of the file.

use std::fs;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use futures_util::FutureExt;
use picket_engine::Engine;
use picket_engine::keyspace::Layout;
use picket_engine::testing::TestHost;
use picket_node::fanout::frame::{Ack, Frame, FrameReader};
use picket_node::log::folder::{Folder, TailEntry};
use picket_node::log::record::{Assembler, Boundary, Kind, Record};
use picket_node::log::{Era, reader, tail};

use crate::{Target, commands};

pub const TARGET: Target = Target { name: "log", check, enrich };

const BREAK: u8 = 0xfa;
const TIME_MS: u64 = 1_700_000_000_000;

fn check(input: &[u8]) {
    check_link(input);
    let mut bodies: Vec<_> = input.split(|&byte| byte == BREAK).collect();
    let remainder = bodies.pop().unwrap();
    let mut file = tail::header(0);
    bodies.iter().for_each(|body| journal(body).encode(&mut file));
    file.extend(remainder);
    assert!(read_file(&file).iter().take(bodies.len()).eq(&bodies), "good records were not read back");

    if !bodies.is_empty() && !may_build_a_huge_string(input) {
        let mut engine = Engine::new(Layout::Databases(16), commands::settings(), Arc::new(TestHost::default()), &[]);
        _ = bodies.iter().try_for_each(|body| engine.replay(TIME_MS, body));
    }
}

/// A replay obeys no limit on the length of a string, since its primary has checked that.
fn may_build_a_huge_string(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).to_ascii_uppercase();
    ["SETRANGE", "SETBIT", "BITFIELD"].iter().any(|name| text.contains(name))
}

fn journal(body: &[u8]) -> Record<'_> {
    Record { kind: Kind::Journal, time_ms: TIME_MS, body }
}

fn check_link(input: &[u8]) {
    let mut frames = FrameReader::new(input);
    let mut assembler = Assembler::default();
    let mut boundary = Boundary::at(0);
    let mut end = 0;
    while let Ok(frame) = frames.next().now_or_never().expect("a slice is always ready") {
        assert_eq!(FrameReader::new(&frame.to_vec()[..]).next().now_or_never().unwrap().unwrap(), frame);
        let Frame::Log(bytes) = frame else { continue };
        boundary.advance(bytes);
        assembler.push(bytes);
        while let Some(run) = assembler.next_run().transpose() {
            let Ok(run) = run else { return };
            run.for_each(|record| _ = Era::decode(record, end));
            end += run.bytes().len() as u64;
        }
        assert_eq!(boundary.offset(), end);
    }
}

/// The bodies of the records that are found, up to any damage.
fn read_file(file: &[u8]) -> Vec<Vec<u8>> {
    static FOLDER: LazyLock<Folder> = LazyLock::new(|| Folder::within("scratch".as_ref()));
    fs::create_dir_all(FOLDER.path()).unwrap();
    // Writing over a file makes some file systems wait for the disk.
    _ = fs::remove_file(FOLDER.tail_path(1));
    fs::write(FOLDER.tail_path(1), file).unwrap();
    let mut bodies = Vec::new();
    _ = reader::read(&FOLDER, &[TailEntry { number: 1, is_anchored: true }], 0, |_, run| {
        bodies.extend(run.map(|record| record.body.to_vec()));
        Ok(())
    });
    bodies
}

fn enrich(input: &mut Vec<u8>, rng: &mut Rng) {
    let mut fixture = commands::fixture();
    commands::requests(rng, 4).iter().for_each(|request| commands::send(&mut fixture, &request.words));
    let as_frames = rng.u8(..4) == 0;
    if as_frames {
        *input = Frame::Ack(Ack::default()).to_vec();
    }
    for (_, body) in &fixture.log {
        if as_frames {
            let mut record = Vec::new();
            journal(body).encode(&mut record);
            record.chunks(rng.usize(1..99)).for_each(|piece| Frame::Log(piece).encode(input));
        } else {
            input.extend(body.iter().chain(&[BREAK]));
        }
    }
}
