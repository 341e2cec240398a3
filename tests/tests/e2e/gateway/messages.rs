//! Pub/sub, keyspace notifications and client-side caching.

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Plan, until};

use super::{EARLY, LATE, check, in_database, move_database_1, move_slot};

#[test]
fn a_subscriber_hears_each_message_once_wherever_its_shard_goes() {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    let (mut subscriber, mut publisher) = (in_database(&gateway, 1), in_database(&gateway, 1));
    check(&mut subscriber, "PSUBSCRIBE * => [psubscribe, *, 1] \n GET k => ERR Can't execute 'get'...");
    let mut publish = |message: &str| {
        publisher.text(&format!("PUBLISH news {message}"));
        assert_eq!(subscriber.receive(), format!("[pmessage, *, news, {message}]"));
    };
    publish("first");
    cluster.primary_of(LATE).kill();
    publish("second");
    move_database_1(&cluster);
    publish("third");
    check(&mut subscriber, "PUNSUBSCRIBE => [punsubscribe, *, 0] \n GET k => nil");
}

#[test]
fn notifications_come_from_every_shard_and_a_shard_channel_follows_its_slot() {
    let cluster = Plan::cluster(2, 0).node_flags(&["--notify-keyspace-events", "E$"]).start();
    let gateway = cluster.gateway(&[]);
    let (mut subscriber, mut writer) = (gateway.client(), gateway.client());
    check(&mut subscriber, "SUBSCRIBE __keyevent@0__:set => [subscribe, __keyevent@0__:set, 1]");
    for key in [EARLY, LATE] {
        writer.text(&format!("SET {key} 1"));
        assert_eq!(subscriber.receive(), format!("[message, __keyevent@0__:set, {key}]"));
    }
    check(&mut subscriber, &format!("SSUBSCRIBE {LATE} => [ssubscribe, {LATE}, 1]"));
    move_slot(&cluster, key_slot(LATE.as_bytes()), cluster.primary_of(EARLY));
    until("the subscription to move", || writer.text(&format!("SPUBLISH {LATE} hello")) == "1");
    assert_eq!(subscriber.receive(), format!("[smessage, {LATE}, hello]"));
}

#[test]
fn a_client_that_caches_hears_of_changes_and_of_failovers() {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    let mut cache = gateway.wire();
    cache.send("HELLO 3\r\n").reply();
    cache.send("CLIENT TRACKING ON PREFIX x\r\n").expect("-ERR PREFIX option requires BCAST mode to be enabled\r\n");
    cache.send(format!("CLIENT TRACKING ON\r\nGET {LATE}\r\n")).expect("+OK\r\n_\r\n");
    gateway.client().text(&format!("SET {LATE} 1"));
    assert_eq!(cache.reply().0.to_string(), format!(r#"["invalidate", ["{LATE}"]]"#));
    cluster.primary_of(LATE).kill();
    assert_eq!(cache.reply().0.to_string(), r#"["invalidate", nil]"#);

    let (mut listener, mut reader) = (gateway.client(), gateway.client());
    let id = listener.text("CLIENT ID");
    listener.text("SUBSCRIBE __redis__:invalidate");
    check(&mut reader, &format!("CLIENT TRACKING ON REDIRECT {id} BCAST => OK \n CLIENT GETREDIR => {id}"));
    gateway.client().text(&format!("SET {EARLY} 1"));
    assert_eq!(listener.receive(), format!("[message, __redis__:invalidate, [{EARLY}]]"));
}

#[test]
fn a_subscriber_is_closed_rather_than_left_with_a_gap() {
    let group = Plan::group(0).node_flags(&["--client-output-buffer-limit", "pubsub 1mb 0 0"]).start();
    let gateway = group.gateway(&[]);
    let (mut subscriber, mut direct) = (gateway.client(), group.primary().client());
    subscriber.text("SUBSCRIBE news");
    gateway.freeze();
    until("the node to drop the feed", || direct.call::<u64>(("PUBLISH", "news", vec![b'x'; 2 << 20])) == 0);
    gateway.thaw();
    until("the subscriber to be closed", || gateway.client().text("CLIENT LIST TYPE pubsub").is_empty());
}

#[test]
fn a_failover_closes_only_the_subscribers_that_have_missed_more_than_is_kept() {
    let group = Deployment::group(1);
    let [live, frozen] = [(); 2].map(|()| group.gateway(&[]));
    let (mut quiet, mut busy, mut publisher) = (live.client(), live.client(), live.client());
    let mut behind = frozen.wire();
    quiet.text("SUBSCRIBE quiet");
    busy.text("SUBSCRIBE busy");
    behind.send("SUBSCRIBE busy\r\n").reply();
    frozen.freeze();
    // More than the sockets' buffers and the kept messages together, and less than closes a slow subscriber.
    for _ in 0..250 {
        publisher.call::<()>(("PUBLISH", "busy", "x".repeat(100_000)));
        busy.receive();
    }
    check(&mut publisher, "INCR replicated => 1");
    group.primary().kill();
    publisher.text("PUBLISH quiet hello");
    assert_eq!(quiet.receive(), "[message, quiet, hello]");
    frozen.thaw();
    assert!(behind.until_closed().matches("message").count() < 250);
}
