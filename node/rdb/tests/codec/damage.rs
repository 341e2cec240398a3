//! Damaged input gives an error: never a panic, and never memory out of proportion.

use picket_rdb::write::{self, StreamWriter};
use picket_rdb::{Decoder, Fault, Reader, Record, StreamId, ValueType, Version};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{SERVERS, contents, describe, snapshot_of};

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let file = snapshot_of("redis-8.8");
    for len in 0..file.len() {
        assert!(matches!(contents(&file[..len]).unwrap_err().fault, Fault::Truncated), "{len}");
    }
}

#[test]
fn a_flipped_bit_anywhere_is_noticed() {
    let file = snapshot_of("redis-8.8");
    for at in write::HEADER_LEN..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(contents(&damaged[..]).is_err(), "{at}");
    }
}

#[test]
fn a_declared_size_reserves_nothing() {
    const HUGE: &[u8] = b"\x81\x7F\xFF\xFF\xFF\xFF\xFF\xFF\xFF";
    let compressed = [b"\xC3\x02", HUGE, b"\x00a"].concat();
    for (encoding, body) in (0..=27).flat_map(|encoding| [(encoding, HUGE), (encoding, &compressed)]) {
        let mut payload = [&[encoding], body].concat();
        write::seal_payload(&mut payload, 0, Version::REDIS_8_8);
        assert!(Decoder::default().payload(&payload).is_err(), "{encoding}");
    }
}

#[test]
fn a_stream_cannot_unfold_to_the_square_of_its_size() {
    let (name, mut body) = (vec![b'n'; 50_000], Vec::new());
    let entry = |ms| (StreamId { ms, seq: 0 }, [(&name[..], &b""[..])].into_iter());
    StreamWriter::begin(&mut body, ValueType::Stream, 1).node(&mut body, (1..5_000).map(entry));
    let fault = Decoder::default().value(ValueType::Stream, &body).unwrap_err();
    assert!(fault.to_string().contains("unreasonable size"), "{fault}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    /// The checksum comes last, so every key before it is decoded from the damaged bytes.
    #[test]
    fn whatever_is_read_from_a_mutated_file_can_be_written_and_read_again(
        server in select(&SERVERS[..]),
        edits in vec((any::<Index>(), any::<u8>(), 0..3_usize), 1..4),
    ) {
        let mut file = snapshot_of(server);
        for (at, byte, replaced) in edits {
            let at = at.index(file.len() - replaced);
            file.splice(at..at + replaced, [byte]);
        }
        let Ok(mut reader) = Reader::new(&file[..]) else { return Ok(()) };
        while let Ok(Some(record)) = reader.next_record() {
            let Record::Key(key) = record else { continue };
            let mut payload = Vec::new();
            write::payload(&mut payload, &key.value);
            prop_assert_eq!(describe(Decoder::default().payload(&payload).unwrap()), describe(key.value));
        }
    }
}
