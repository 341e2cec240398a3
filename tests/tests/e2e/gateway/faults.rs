//! Through a gateway, a failover or a slot move is only a pause.

use picket_tests::{Deployment, Load, Plan, Ports, Server, until};

use super::{EARLY, LATE, check, http};

/// A client that never retries. It alone touches its counters, so it knows each right reply.
fn counting(gateway: &Server, name: &str) -> Load<u64> {
    let mut client = gateway.client();
    let keys: Vec<_> = (0..8).map(|number| format!("{name}:{number}")).collect();
    let mut pipeline = redis::pipe();
    keys.iter().for_each(|key| _ = pipeline.get(key).incr(key, 1));
    let mut transaction = redis::pipe();
    transaction.atomic().get(name).incr(name, 1);
    Load::start(0, move |count: &mut u64| {
        let expected = [Some(*count).filter(|&count| count > 0), Some(*count + 1)];
        assert_eq!(pipeline.query::<Vec<Option<u64>>>(client.connection()).unwrap(), expected.repeat(keys.len()));
        assert_eq!(transaction.query::<Vec<Option<u64>>>(client.connection()).unwrap(), expected);
        *count += 1;
        true
    })
}

#[test]
fn each_command_is_applied_once_through_every_kind_of_change() {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    let loads = ["first", "second", "third"].map(|name| counting(&gateway, name));
    let advance = || loads.iter().for_each(|load| load.advance(10));
    advance();

    let killed = cluster.primary_of(EARLY);
    killed.kill();
    advance();
    killed.start();
    cluster.wait_until_whole();
    cluster.cli(&format!("failover --to {} --yes", killed.address())).success();
    advance();

    cluster.cli(&format!("reshard --slots 10000-16383 --to {} --yes", killed.address())).success();
    advance();
    cluster.wait_until_whole();
    killed.freeze();
    advance();
    killed.thaw();
    cluster.wait_until_whole();

    cluster.servers().for_each(Server::kill);
    cluster.servers().for_each(Server::spawn);
    advance();
    loads.into_iter().for_each(|load| _ = load.stop());
}

/// Has a write applied and replicated, and loses its reply with the primary.
#[test]
fn a_successor_has_the_replies_that_the_old_primary_never_sent() {
    let group = Plan::group(1)
        .node_flags(&["--replica-max-lag-ms", "5000"])
        .sentinel_flags(&["--down-after-milliseconds", "600000"])
        .start();
    let gateway = group.gateway(&[]);
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    let (mut waiter, mut pipeline) = (gateway.client(), gateway.wire());
    pipeline.send("SET n 5\r\n").expect("+OK\r\n");
    let other_gateway = group.gateway(&[]);
    let mut subscriber = other_gateway.client();
    subscriber.text("SUBSCRIBE news");
    waiter.send("BLPOP jobs 0");
    primary.wait_for("blocked_clients", "1");

    // Claims now wait for its acknowledgement, while their records lie in its socket.
    replica.freeze();
    let changes = || primary.client().info("rdb_changes_since_last_save").parse::<u64>().unwrap();
    let before = changes();
    pipeline.send("GET n\r\nINCR n\r\nPUBLISH news first\r\nRPUSH jobs a b\r\n");
    until("the writes to have run", || changes() >= before + 3);
    // A plain write is answered once the log up to it is on its way to the replica.
    check(&mut primary.client(), "SET flushed 1 => OK");
    primary.kill();
    replica.thaw();

    pipeline.expect("$1\r\n5\r\n:6\r\n:1\r\n:2\r\n");
    pipeline.send("PUBLISH news second\r\n").reply();
    assert_eq!([subscriber.receive(), subscriber.receive()], ["[message, news, first]", "[message, news, second]"]);
    assert_eq!(waiter.receive(), "[jobs, a]");
    check(&mut waiter, "GET n => 6 \n LRANGE jobs 0 -1 => [b]");
    assert_eq!(waiter.info("gateway_resent_bundles"), "2");
}

#[test]
fn sessions_are_in_snapshots_and_end_with_their_gateway() {
    let group = Deployment::group(0);
    let gateway = group.gateway(&[]);
    check(&mut gateway.client(), "INCR n => 1");
    let primary = group.primary();
    check(&mut primary.client(), "BGREWRITEAOF => Background...");
    primary.wait_for("aof_rewrite_in_progress", "0");
    primary.restart();
    primary.wait_for("gateway_sessions", "1");
    check(&mut gateway.client(), "INCR n => 2");
    assert!(gateway.terminate().success());
    primary.wait_for("gateway_sessions", "0");
}

#[test]
fn a_failover_aborts_a_watch_and_keeps_a_client_blocked() {
    let group = Deployment::group(1);
    let gateway = group.gateway(&[]);
    let (mut watcher, mut waiter) = (gateway.client(), gateway.client());
    check(&mut watcher, "WATCH n => OK");
    waiter.send("BLPOP jobs 0");
    group.primary().wait_for("blocked_clients", "1");
    group.cli("failover --shard mymaster --yes").success();
    check(&mut watcher, "MULTI => OK \n INCR n => QUEUED \n EXEC => nil \n RPUSH jobs a => 1");
    assert_eq!(waiter.receive(), "[jobs, a]");
}

#[test]
fn a_shard_that_stays_down_fails_only_its_own_commands_and_says_what_is_known() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&["--shard-timeout", "2"]);
    let mut client = gateway.client();
    check(&mut client, &format!("INCR {EARLY} => 1"));
    let lost = cluster.primary_of(EARLY);
    cluster.sentinels.iter().for_each(Server::kill);
    lost.freeze();
    client.send(&format!("INCR {EARLY}"));
    check(&mut gateway.client(), &format!("INCR {LATE} => 1"));
    assert!(client.receive().starts_with("UNCERTAIN"));
    lost.kill();
    check(&mut client, &format!("INCR {EARLY} => CLUSTERDOWN ... \n INCR {LATE} => 2"));
}

#[test]
fn the_request_of_a_client_that_gave_up_does_not_run_beside_its_retry() {
    let group = Deployment::group(0);
    let ports = Ports::reserve(1);
    let gateway = group.gateway(&["--shard-timeout", "600", "--metrics-port", &ports.first().to_string()]);
    let (mut impatient, mut retrying) = (gateway.client(), gateway.client());
    check(&mut impatient, "INCR n => 1");
    check(&mut retrying, "GET n => 1");
    group.primary().kill();
    impatient.send("INCR n");
    drop(impatient);
    until("the gateway to give it up", || http(ports.first(), "/metrics").contains("failed_requests_total 1"));
    retrying.send("INCR n");
    group.nodes[0].start();
    assert_eq!(retrying.receive(), "2");
}

#[test]
fn a_frozen_shard_holds_a_blocked_client_only_for_the_timeout_and_no_select_at_all() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&["--shard-timeout", "2"]);
    let (mut waiter, mut other) = (gateway.client(), gateway.client());
    check(&mut other, "PING => PONG");
    waiter.send(&format!("BLPOP {EARLY} 0"));
    let frozen = cluster.primary_of(EARLY);
    frozen.wait_for("blocked_clients", "1");
    frozen.freeze();
    check(&mut other, "SELECT 1 => OK \n SUBSCRIBE news => [subscribe, news, 1]");
    assert!(waiter.receive().starts_with("UNCERTAIN"));
}

#[test]
fn a_reader_of_new_entries_misses_none_while_its_link_is_down() {
    let group = Deployment::group(0);
    let gateway = group.gateway(&[]);
    let (mut reader, mut direct) = (gateway.client(), group.primary().client());
    check(&mut reader, "XADD old 1-1 a 1 => 1-1 \n XREAD STREAMS old $ => nil");
    reader.send("XREAD BLOCK 0 STREAMS old new $ $");
    group.primary().wait_for("blocked_clients", "1");
    gateway.freeze();
    direct.text("CLIENT KILL TYPE normal");
    check(&mut direct, "XADD old 2-1 b 2 => 2-1 \n XADD new 1-1 c 3 => 1-1");
    gateway.thaw();
    assert_eq!(reader.receive(), "[[old, [[2-1, [b, 2]]]], [new, [[1-1, [c, 3]]]]]");
}
