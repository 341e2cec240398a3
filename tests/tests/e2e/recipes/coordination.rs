use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use picket_tests::{Deployment, Load, Server, until};

use super::manual::script_of;
use super::{at_once, everywhere, fail_over, play};

#[test]
fn a_lock_has_one_holder_at_a_time() {
    everywhere("lock", |node| {
        let (is_held, release) = (AtomicBool::new(false), script_of("Lock"));
        at_once(node, 4, |client, token| {
            for _ in 0..25 {
                let take = format!("SET lock {token} NX GET PX 60000");
                until("the lock", || client.text(&take) == "nil");
                assert_eq!(client.text(&take), token.to_string(), "a retry");
                assert!(!is_held.swap(true, SeqCst));
                assert_eq!(client.call::<u8>(("EVAL", &release, 1, "lock", "another's token")), 0);
                is_held.store(false, SeqCst);
                assert_eq!(client.call::<u8>(("EVAL", &release, 1, "lock", token)), 1);
            }
        });
    });
}

#[test]
fn locks_stay_held_and_ids_unique_across_failovers() {
    let cluster = Deployment::cluster(1, 1);
    play(cluster.primary(), "SET lock mine NX PX 600000 => OK");
    let draw_ids = |block: u64| {
        let mut client = cluster.cluster_client();
        Load::start(Vec::new(), move |ids| {
            let last = redis::cmd("INCRBY").arg("ids").arg(block).query::<u64>(&mut client);
            last.map(|last| ids.extend(last + 1 - block..=last)).is_ok()
        })
    };
    let loads = [draw_ids(1), draw_ids(1000)];
    for _ in 0..2 {
        fail_over(&cluster, "ids");
        loads.iter().for_each(|load| load.advance(20));
    }
    let ids: Vec<u64> = loads.into_iter().flat_map(Load::stop).collect();
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
    play(cluster.primary(), "SETNX lock theirs => 0 \n GET lock => mine");
}

#[test]
fn redlock_works_with_two_of_five_nodes_down() {
    let nodes: Vec<_> = (0..5).map(|_| Server::node(&[])).collect();
    nodes[..2].iter().for_each(Server::kill);
    let grants = |token: &str| {
        let ask = |node: &&Server| node.probe::<String>(("SET", "lock", token, "NX", "PX", 60_000)).is_ok();
        nodes.iter().filter(ask).count()
    };
    assert_eq!((grants("first"), grants("second")), (3, 0));
}

#[test]
fn fencing_tokens_rise_across_lapsed_leases_and_failovers() {
    let (cluster, script) = (Deployment::cluster(1, 1), script_of("Fencing token"));
    let take = |holder: &str| {
        cluster.primary().client().call::<Option<u64>>(("EVAL", &script, 2, "{r}:lock", "{r}:fence", holder, 600_000))
    };
    assert_eq!(take("first"), Some(1));
    fail_over(&cluster, "r");
    assert_eq!((take("first"), take("second")), (Some(1), None));
    play(cluster.primary(), "PEXPIRE {r}:lock 1 => 1");
    until("the lease to lapse", || take("second").is_some());
    assert_eq!((take("first"), take("second")), (None, Some(2)));
}

#[test]
fn a_message_reaches_a_subscriber_on_any_node() {
    let cluster = Deployment::cluster(2, 1);
    let owner = cluster.primary_of("room");
    let listen = |node: &Server, command: &str| {
        let mut wire = node.wire();
        wire.send(format!("{command} room\r\n")).reply();
        wire
    };
    let mut listeners: Vec<_> = cluster.nodes.iter().map(|node| listen(node, "SUBSCRIBE")).collect();
    let mut shard_listener = listen(owner, "SSUBSCRIBE");
    play(owner, "SPUBLISH room hello => 1");
    assert_eq!(shard_listener.reply().0.to_string(), r#"["smessage", "room", "hello"]"#);

    // Other nodes learn of a subscription a moment after it is made.
    let mut publisher = owner.client();
    let publishing = Load::start((), move |()| publisher.text("PUBLISH room hello") == "1");
    for listener in &mut listeners {
        assert_eq!(listener.reply().0.to_string(), r#"["message", "room", "hello"]"#);
    }
    publishing.stop();
}

#[test]
fn replicas_agree_on_who_won_the_draw() {
    let cluster = Deployment::cluster(1, 1);
    let (mut client, mut wins) = (cluster.primary().client(), [0; 10]);
    for _ in 0..500 {
        client.text("SADD draw 0 1 2 3 4 5 6 7 8 9");
        client.call::<Vec<usize>>(("SPOP", "draw", 2)).into_iter().for_each(|winner| wins[winner] += 1);
    }
    // Each should win 100 times, give or take 9.
    assert!(wins.iter().all(|count| (45..=155).contains(count)), "{wins:?}");
    let losers = client.call::<HashSet<u8>>(("SMEMBERS", "draw"));
    assert!(client.call::<HashSet<u8>>(("SRANDMEMBER", "draw", 3)).intersection(&losers).count() == 3);
    fail_over(&cluster, "draw");
    assert_eq!(cluster.primary().client().call::<HashSet<u8>>(("SMEMBERS", "draw")), losers);
}
