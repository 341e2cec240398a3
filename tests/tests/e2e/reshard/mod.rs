//! Slots move under load without clients noticing, and a move that is interrupted needs no repair.

#[cfg(target_os = "linux")]
mod disks;
mod flushes;
mod functions;
mod job;
mod kills;
mod pieces;
mod router;
mod stalls;
mod strangers;

use std::net::SocketAddr;
use std::thread;

use picket_protocol::slot::{SLOT_COUNT, Slot, key_slot};
use picket_tests::{Deployment, Load, Server, until};
use router::Router;

/// A hash tag in the last slots, which are the first to leave a shard.
const TRAVELLER: &str = "{t79}";

/// Writes every type under `{tag}` for the `count`th time. The replies show a write that was lost or made twice.
fn write_everything(router: &mut Router, tag: &str, count: usize) {
    let exchanges = [
        (format!("INCR {tag}counter"), count.to_string()),
        (format!("APPEND {tag}text x"), count.to_string()),
        (
            format!("SET {tag}volatile {count} GET EX 1000"),
            if count == 1 { "nil".into() } else { (count - 1).to_string() },
        ),
        (format!("SETBIT {tag}bits {count} 1"), "0".into()),
        (format!("RPUSH {tag}list {count}"), count.to_string()),
        (format!("HINCRBY {tag}hash field 1"), count.to_string()),
        (format!("SADD {tag}set {count} {}", count + 1), if count == 1 { "2" } else { "1" }.into()),
        (format!("ZINCRBY {tag}scores 1 member"), count.to_string()),
        (format!("XADD {tag}stream 1-* field value"), format!("1-{}", count - 1)),
        (format!("BF.ADD {tag}filter item"), u8::from(count == 1).to_string()),
        (format!("MULTI; INCR {tag}first; INCR {tag}second; EXEC"), format!("[{count}, {count}]")),
        (format!("EVAL return(redis.call('INCR',KEYS[1])) 1 {tag}scripted"), count.to_string()),
    ];
    for (request, expected) in exchanges {
        assert_eq!(router.ask(tag, &request), expected, "{request}");
    }
}

/// Goes round the tags, and records how many rounds it has begun.
fn steady_writes(node: SocketAddr, tags: Vec<String>) -> Load<usize> {
    let mut router = Router::new(node);
    Load::start(0, move |step| {
        write_everything(&mut router, &tags[*step % tags.len()], *step / tags.len() + 1);
        *step += 1;
        true
    })
}

fn slot_counts(cluster: &Deployment) -> Vec<u64> {
    let status = cluster.cli("status --json").json();
    status["shards"].as_array().unwrap().iter().map(|shard| shard["slot_count"].as_u64().unwrap()).collect()
}

/// Also counts the keys of slots that the node does not own, which it hides from everything else.
fn stored_keys(node: &Server, slots: impl Iterator<Item = Slot>) -> usize {
    let mut pipeline = redis::pipe();
    slots.for_each(|slot| _ = pipeline.cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(slot));
    pipeline.query::<Vec<usize>>(node.client().connection()).unwrap().into_iter().sum()
}

/// Keeps a move from getting anywhere, by having the source wait for a digest's mark.
pub fn hold_snapshots(source: &Server, token: usize) {
    until("the node to be armed", || source.client().text(&format!("PICKET.DIGEST ARM {token}")) == "OK");
}

pub fn release_snapshots(source: &Server, token: usize) {
    assert_eq!(source.client().text(&format!("PICKET.DIGEST MARK {token}")), "OK");
}

fn assert_no_move_was_repeated(cluster: &Deployment) {
    let events = cluster.cli("events --count 1000").success();
    assert!(!events.contains("rolled back"), "{events}");
}

#[test]
fn three_shards_grow_to_five_and_shrink_to_two_and_clients_see_only_moved() {
    assert!(key_slot(TRAVELLER.as_bytes()) > 16_000);
    let mut cluster = Deployment::cluster(3, 1);
    let first = cluster.nodes[0].address();
    let tags: Vec<_> = (63..95).map(|number| format!("{{t{number}}}")).collect();
    let load = steady_writes(first, tags.clone());
    let popper = thread::spawn(move || Router::new(first).ask(TRAVELLER, &format!("BLPOP {TRAVELLER}queue 0")));
    let listener = thread::spawn(move || Router::new(first).listen(TRAVELLER));
    until("both wait", || {
        let owner = cluster.primary_of(TRAVELLER);
        owner.reports("blocked_clients", "1") && owner.reports("pubsubshard_channels", "1")
    });
    load.advance(64);

    let added = [cluster.add_node(), cluster.add_node()];
    added.iter().for_each(|node| _ = cluster.cli(&format!("add-node {node} --yes")).success());
    cluster.cli("rebalance --yes").success();
    assert_eq!(slot_counts(&cluster), [3277, 3277, 3277, 3277, 3276]);
    load.advance(64);

    cluster.cli("rebalance --drain 3,4 --yes").success();
    for node in [cluster.nodes[5].address(), cluster.nodes[2].address(), added[0], added[1]] {
        cluster.cli(&format!("remove-node {node} --yes")).success();
    }
    assert_eq!(slot_counts(&cluster), [8192, 8192]);
    load.advance(64);
    cluster.cli("check --data").success();
    load.stop();

    let mut router = Router::new(first);
    router.ask(TRAVELLER, &format!("RPUSH {TRAVELLER}queue job"));
    assert_eq!(popper.join().unwrap(), format!("[{TRAVELLER}queue, job]"));
    until("the listener hears", || router.ask(TRAVELLER, &format!("SPUBLISH {TRAVELLER} news")) == "1");
    let (message, evictions) = listener.join().unwrap();
    assert!(message.contains("news") && evictions >= 2, "{message} after {evictions} moves");
    let stored = || cluster.nodes.iter().map(|node| stored_keys(node, 0..SLOT_COUNT as Slot)).sum::<usize>();
    until("each key is on one primary and one replica", || stored() == 2 * 13 * tags.len());
    assert_no_move_was_repeated(&cluster);
}

#[test]
fn a_huge_key_moves_at_the_first_attempt_while_all_writes_aim_at_its_slot() {
    let fields = if cfg!(debug_assertions) { 200_000 } else { 3_000_000 };
    let cluster = Deployment::cluster(2, 0);
    let (source, key) = (cluster.primary_of(TRAVELLER), format!("{TRAVELLER}huge"));
    let mut client = source.client();
    for first in (0..fields).step_by(10_000) {
        client.call::<()>(("HSET", &key, (first..first + 10_000).map(|field| (field, 0)).collect::<Vec<_>>()));
    }
    let (mut router, request) = (Router::new(source.address()), format!("HINCRBY {key} 0 1"));
    let on_the_key = Load::start(0, move |count| {
        *count += 1;
        assert_eq!(router.ask(TRAVELLER, &request), count.to_string());
        true
    });
    let beside_it = steady_writes(source.address(), vec![TRAVELLER.to_owned()]);
    beside_it.advance(10);

    cluster.cli(&format!("reshard --slots {} --to 1 --yes", key_slot(key.as_bytes()))).success();
    on_the_key.advance(10);
    beside_it.advance(10);
    let (count, mut target) = (on_the_key.stop(), cluster.nodes[0].client());
    beside_it.stop();
    assert_eq!((target.call(("HLEN", &key)), target.call(("HGET", &key, 0))), (fields, count));
    assert_no_move_was_repeated(&cluster);
}
