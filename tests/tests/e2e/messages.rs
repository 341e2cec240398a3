//! Pub/sub between processes, and what becomes of those who do not keep up.

use picket_tests::{Client, Deployment, Plan, Server, until};

fn subscriber(server: &Server, request: &str) -> Client {
    let mut client = server.client();
    assert!(client.text(request).ends_with(", 1]"));
    client
}

/// Publishes a megabyte at a time until INFO counts something in `field`.
fn flood_until(server: &Server, field: &str) {
    let (mut publisher, message) = (server.client(), vec![b'x'; 1 << 20]);
    until(field, || {
        publisher.call::<u64>(("PUBLISH", "flood", &message));
        publisher.info(field) != "0"
    });
}

#[test]
fn a_message_reaches_every_node_once_and_a_shard_channel_follows_its_slot() {
    let cluster = Deployment::cluster(2, 1);
    let (owner, other) = (cluster.primary_of("foo"), cluster.primary_of("bar"));
    let replica = cluster.replicas_of(owner)[0];
    let mut subscribers: Vec<_> = cluster.nodes.iter().map(|node| subscriber(node, "SUBSCRIBE news")).collect();
    for (publisher, message) in [(owner, "first"), (replica, "second"), (owner, "third")] {
        assert_eq!(publisher.client().text(&format!("PUBLISH news {message}")), "1");
        subscribers.iter_mut().for_each(|client| assert_eq!(client.receive(), format!("[message, news, {message}]")));
    }

    let mut subscribers = [owner, replica].map(|node| subscriber(node, "SSUBSCRIBE foo"));
    assert_eq!(owner.client().text("SPUBLISH foo hello"), "1");
    subscribers.iter_mut().for_each(|client| assert_eq!(client.receive(), "[smessage, foo, hello]"));
    cluster.cli(&format!("reshard --slots 12182 --to {} --yes", other.address())).success();
    subscribers.iter_mut().for_each(|client| assert_eq!(client.receive(), "[sunsubscribe, foo, 0]"));
}

#[test]
fn messages_for_a_stalled_node_are_dropped_and_flow_again_when_it_wakes() {
    let cluster = Deployment::cluster(2, 0);
    let (sender, stalled) = (cluster.primary_of("foo"), cluster.primary_of("bar"));
    let mut listener = subscriber(stalled, "SUBSCRIBE news");
    sender.client().text("PUBLISH news before");
    assert_eq!(listener.receive(), "[message, news, before]");

    stalled.freeze();
    flood_until(sender, "pubsub_dropped_messages");
    assert!(sender.client().info("used_memory").parse::<usize>().unwrap() < 100 << 20);
    stalled.thaw();

    let publishing = std::thread::spawn(move || listener.receive());
    until("a message to get through", || sender.client().text("PUBLISH news after") == "0" && publishing.is_finished());
    assert_eq!(publishing.join().unwrap(), "[message, news, after]");
}

#[test]
fn a_replica_passes_on_its_primarys_messages() {
    let (primary, replica) = (Server::node(&[]), Server::node(&[]));
    replica.client().text(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.wait_for("master_link_status", "up");
    let mut listener = subscriber(&replica, "SUBSCRIBE news");
    assert_eq!(primary.client().text("PUBLISH news hello"), "0");
    assert_eq!(listener.receive(), "[message, news, hello]");
}

#[test]
fn a_subscriber_that_never_reads_is_cut_off_at_its_limit() {
    let node = Server::node(&["--client-output-buffer-limit", "pubsub 4mb 0 0"]);
    let _deaf = subscriber(&node, "SUBSCRIBE flood");
    flood_until(&node, "client_output_buffer_limit_disconnections");
    node.wait_for("pubsub_channels", "0");
}

#[test]
fn another_clusters_node_at_a_members_address_hears_nothing() {
    let ours = Plan::cluster(2, 0).sentinels(1).relayed().start();
    let theirs = Plan::cluster(1, 0).sentinels(1).start();
    let (sender, stranger) = (&ours.nodes[0], &theirs.nodes[0]);
    let mut listener = subscriber(stranger, "SUBSCRIBE news");
    ours.nodes[1].relay().redirect(stranger.address());

    assert_eq!(sender.client().text("PUBLISH news ours"), "0");
    sender.wait_for("pubsub_dropped_messages", "1");
    assert_eq!(stranger.client().text("PUBLISH news theirs"), "1");
    assert_eq!(listener.receive(), "[message, news, theirs]");
}

#[test]
fn a_large_message_is_in_memory_once_for_all_its_subscribers() {
    const LEN: usize = 20 << 20;
    let node = Server::node(&["--appendonly", "no"]);
    let mut subscribers: Vec<_> = (0..20).map(|_| node.wire()).collect();
    for wire in &mut subscribers {
        wire.send("SUBSCRIBE news\r\n").reply();
    }
    let large: String = (b'a'..=b'w').cycle().take(LEN).map(char::from).collect();
    let messages = ["before", &large, "after"];
    let mut publisher = node.client();
    for message in messages {
        assert_eq!(publisher.call::<usize>(("PUBLISH", "news", message)), subscribers.len());
    }
    let encode = |text: &str| format!("*3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n${}\r\n{text}\r\n", text.len());
    let expected = messages.map(encode).concat();

    // The last to read keeps the whole message alive, so all of it then counts as its memory.
    let mut last = subscribers.pop().unwrap();
    subscribers[0].expect(&expected);
    drop(subscribers);
    until("the message to count once", || {
        (LEN..LEN * 3 / 2).contains(&publisher.info("mem_clients_normal").parse().unwrap())
    });
    last.expect(&expected);
    assert!(node.status_bytes("VmHWM") < 10 * LEN);
}
