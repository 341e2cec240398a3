//! What a gateway's link does, apart from any gateway.

use std::task::Waker;

use picket_protocol::gateway::{Header, Terms};
use picket_protocol::resp::{Limits, Parser, Reply};
use picket_protocol::topology::{ClusterId, ShardId};

use crate::clients::{ClientKey, Peer};
use crate::testing::Fixture;
use crate::{LedShard, Next};

const ID: &str = "0123456789abcdef";

fn primary() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.engine.set_led_shard(Some(LedShard { cluster: ClusterId::default(), id: ShardId(1), slots_revision: 0 }));
    fixture
}

/// One that has replayed the first records of another's log.
fn successor(old: &Fixture, records: usize) -> Fixture {
    let mut new = primary();
    for (time, body) in &old.log[..records] {
        new.batch(|engine| engine.replay(*time, body)).unwrap();
        new.log.push((*time, body.clone()));
    }
    new
}

/// The replies to what a client sends, with a blank for each line's end.
fn send(fixture: &mut Fixture, client: ClientKey, input: &[u8]) -> String {
    let mut parser = Parser::default();
    parser.parse(input, Limits::NONE, usize::MAX).unwrap();
    let mut reply = Reply::default();
    let progress = fixture.batch(|engine| engine.execute(client, parser.requests(input), &mut reply));
    let ending = if matches!(progress.next, Next::Close) { "(closed)" } else { "" };
    String::from_utf8(reply.into_vec()).unwrap().replace("\r\n", " ") + ending
}

fn open(fixture: &mut Fixture, verb: &str) -> Result<ClientKey, String> {
    let client = fixture.batch(|engine| engine.connect(Peer::default(), Waker::noop().clone()));
    let reply = send(fixture, client, format!("PICKET.SESSION {verb} {ID} {} 1\n", ClusterId::default()).as_bytes());
    if reply.starts_with(':') { Ok(client) } else { Err(reply) }
}

/// The header says that `count` requests follow, of which `lines` may be only the first.
fn bundle(number: u64, count: u32, lines: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    Header { number, first_unanswered: number, count, terms: Terms::MAY_WRITE, ..Header::default() }.encode(&mut bytes);
    bytes.extend_from_slice(lines.as_bytes());
    bytes
}

#[test]
fn a_bundle_goes_on_from_wherever_the_successors_log_ends() {
    let mut old = primary();
    let link = open(&mut old, "NEW").unwrap();
    assert!(old.claimed, "a successor must know the session");
    assert_eq!(send(&mut old, link, &bundle(0, 4, "GET n\n")), "$-1 ");
    for request in ["INCR n\n", "GET n\n", "INCR n\n"] {
        send(&mut old, link, request.as_bytes());
    }
    assert_eq!(old.log.len(), 3);
    for records in 1..=3 {
        let mut new = successor(&old, records);
        let link = open(&mut new, "RESUME").unwrap();
        assert_eq!(send(&mut new, link, &bundle(0, 4, "GET n\nINCR n\nGET n\nINCR n\n")), "$-1 :1 $1 1 :2 ");
        new.check(r#"GET n => "2""#);
    }
    assert!(open(&mut successor(&old, 0), "RESUME").unwrap_err().starts_with("-ENDED"));
}

#[test]
fn resuming_fences_the_old_link_and_is_only_for_the_same_user() {
    let mut fixture = primary();
    let old = open(&mut fixture, "NEW").unwrap();
    assert_eq!(send(&mut fixture, old, &bundle(0, 1, "BLPOP jobs 0\n")), "");
    open(&mut fixture, "RESUME").unwrap();
    fixture.check("RPUSH jobs a => 1 \n LLEN jobs => 1");
    assert_eq!(send(&mut fixture, old, &bundle(1, 1, "INCR n\n")), "(closed)");
    fixture.check(&format!(
        "ACL SETUSER other on nopass \n AUTH other x \n PICKET.SESSION RESUME {ID} {} 1 => -ENDED...",
        ClusterId::default()
    ));
}

#[test]
fn replies_are_kept_until_they_have_arrived_and_a_session_until_its_link_has_stayed_away() {
    let mut fixture = primary();
    let link = open(&mut fixture, "NEW").unwrap();
    send(&mut fixture, link, &bundle(0, 1, "INCR n\n"));
    send(&mut fixture, link, &bundle(1, 1, "INCR n\n"));
    assert_eq!(successor(&fixture, 3).engine.sessions.kept_bytes(), ":2\r\n".len());

    let count_after = |fixture: &mut Fixture, seconds: u64| {
        fixture.now += seconds * 1000;
        fixture.batch(|engine| engine.end_overdue_sessions());
        successor(fixture, fixture.log.len()).engine.sessions.count()
    };
    assert_eq!([count_after(&mut fixture, 1), count_after(&mut fixture, 1000)], [1, 1]);
    fixture.batch(|engine| engine.disconnect(link));
    assert_eq!([1, 119, 1].map(|seconds| count_after(&mut fixture, seconds)), [1, 1, 0]);
}

#[test]
fn a_reply_that_is_too_large_to_keep_is_reported_and_not_made_again() {
    let mut fixture = primary();
    fixture.check("SETRANGE big 20000000 x");
    let link = open(&mut fixture, "NEW").unwrap();
    assert!(send(&mut fixture, link, &bundle(0, 1, "GETDEL big\n")).len() > 20_000_000);
    let link = open(&mut fixture, "RESUME").unwrap();
    assert!(send(&mut fixture, link, &bundle(0, 1, "GETDEL big\n")).starts_with("-UNCERTAIN the command ran"));
}
