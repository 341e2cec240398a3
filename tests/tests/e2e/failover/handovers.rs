//! A planned change of primary loses nothing and applies nothing twice.

use std::net::SocketAddr;

use picket_tests::{Client, Deployment, Load, Server, TIMEOUT, until};

use super::{assert_none_lost, successor, writer};

/// Increments a counter and follows redirections. Any other error, or a reply out of sequence, fails the test.
fn counter(primary: &Server) -> Load<u64> {
    let mut client = primary.client();
    Load::start(0, move |count| match client.try_call::<u64>(("INCR", "counter")) {
        Ok(reply) => {
            *count += 1;
            assert_eq!(reply, *count);
            true
        }
        Err(error) => {
            assert_eq!(error.code(), Some("MOVED"), "{error}");
            let target: SocketAddr = error.redirect_node().unwrap().0.parse().unwrap();
            client = Client::connect(target, TIMEOUT).unwrap();
            false
        }
    })
}

#[test]
fn fifty_handovers_under_load_skip_no_count_and_need_no_full_sync() {
    let cluster = Deployment::cluster(1, 1);
    let full_syncs = || cluster.nodes.iter().map(|node| node.client().info("sync_full")).collect::<Vec<_>>();
    let before = full_syncs();
    let load = counter(cluster.primary());
    let mut roles = [cluster.primary(), cluster.replicas_of(cluster.primary())[0]];
    for _ in 0..50 {
        roles.reverse();
        cluster.cli(&format!("failover --to {} --yes", roles[0].address())).success();
        load.advance(5);
    }
    assert_eq!(load.stop(), roles[0].client().call::<u64>(("GET", "counter")));
    assert_eq!(full_syncs(), before);
}

#[test]
fn a_primary_that_is_told_to_stop_hands_over_first() {
    let group = Deployment::group(1);
    let old = group.primary();
    let writer = writer(old, "key", &[], 16);
    writer.advance(10);
    assert!(old.terminate().success());
    assert_none_lost(successor(&group, old), &writer.stop());
    assert!(group.cli("events").success().contains("shutting down"));
}

/// Some libraries notice a failover only by losing their connection.
#[test]
fn a_demoted_primary_closes_its_clients() {
    let group = Deployment::group(1);
    let old = group.primary();
    let mut clients = [old.wire(), old.wire(), old.wire()];
    clients[0].send("PING\r\n").expect("+PONG\r\n");
    clients[1].send("SUBSCRIBE news\r\n").expect("*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n");
    clients[2].send("BLPOP queue 0\r\n");
    until("the client to block", || old.reports("blocked_clients", "1"));
    assert_eq!(group.sentinels[0].client().text("SENTINEL FAILOVER mymaster"), "OK");
    for mut client in clients {
        assert!(!client.until_closed().contains("READONLY"));
    }
}
