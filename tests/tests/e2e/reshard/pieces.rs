//! A huge string, stream or Bloom filter reaches the target in short records, and is the same there.

use std::fs;

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Server};

use super::TRAVELLER;

const FILE_HEADER_LEN: usize = 36;
const RECORD_HEADER_LEN: usize = 24;

/// Reads the lengths from the headers of the log's records, as the manual describes them.
fn longest_record(node: &Server) -> usize {
    let mut longest = 0;
    for file in fs::read_dir(node.dir().join("log")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "log") {
            let bytes = fs::read(path).unwrap();
            let mut rest = &bytes[FILE_HEADER_LEN..];
            while let Some((header, body)) = rest.split_first_chunk::<RECORD_HEADER_LEN>() {
                let length = (u64::from_le_bytes(header[8..16].try_into().unwrap()) >> 8) as usize;
                longest = longest.max(length);
                rest = body.get(length..).unwrap_or_default();
            }
        }
    }
    longest
}

#[test]
fn each_arrives_in_short_records_with_all_that_it_remembers() {
    let cluster = Deployment::cluster(2, 0);
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    let [string, stream, filter] = ["string", "stream", "filter"].map(|name| format!("{TRAVELLER}{name}"));
    let (mut client, mut pipeline) = (source.client(), redis::pipe());
    pipeline.cmd("BF.RESERVE").arg(&filter).arg(0.001).arg(100).arg("EXPANSION").arg(8000);
    for index in 1..=15_000 {
        let item = format!("{index:0100}");
        pipeline.append(&string, &item).cmd("BF.ADD").arg(&filter).arg(index);
        pipeline.cmd("XADD").arg(&stream).arg(index).arg("item").arg(&item);
    }
    pipeline.exec(client.connection()).unwrap();
    client.call::<()>(("XGROUP", "CREATE", &stream, "workers", 0));
    for line in [
        format!("XREADGROUP GROUP workers first COUNT 3 STREAMS {stream} >"),
        format!("XREADGROUP GROUP workers busy COUNT 14000 STREAMS {stream} >"),
        format!("XGROUP CREATE {stream} unused $"),
        format!("XGROUP CREATECONSUMER {stream} workers idle"),
        format!("XDEL {stream} 2 15000"),
        format!("EXPIRE {stream} 9999"),
        format!("EXPIRE {filter} 9999"),
    ] {
        client.call::<()>(line.split(' ').collect::<Vec<_>>());
    }
    let contents = |node: &Server| {
        let mut client = node.client();
        let dumps = [&string, &filter].map(|key| client.call::<Vec<u8>>(("DUMP", key)));
        let deadlines = [&string, &stream, &filter].map(|key| client.text(&format!("PEXPIRETIME {key}")));
        (dumps, deadlines, client.text(&format!("XINFO STREAM {stream} FULL COUNT 0")))
    };
    let before = contents(source);
    assert!(before.0.iter().all(|dump| dump.len() > 1 << 20));

    target.client().call::<()>(("CONFIG", "SET", "notify-keyspace-events", "EA"));
    let mut listener = target.client();
    listener.text("PSUBSCRIBE *:restore");

    let slot = key_slot(TRAVELLER.as_bytes());
    cluster.cli(&format!("reshard --slots {slot} --to {} --yes", target.address())).success();
    assert!(contents(target) == before);
    let longest = longest_record(target);
    assert!((100_000..300_000).contains(&longest), "{longest}");
    target.client().call::<()>(("PUBLISH", "end:restore", "end"));
    assert_eq!(listener.receive(), "[pmessage, *:restore, end:restore, end]", "a piece is no event");
}
