//! Memory that is on its way out: overwritten values, values that a snapshot still needs, and what scripts leave.

use picket_tests::{Client, Server, until};

const MB: u64 = 1 << 20;

fn figure(client: &mut Client, field: &str) -> u64 {
    client.info(field).parse().unwrap()
}

#[track_caller]
fn assert_peak_below(node: &Server, limit: u64) {
    let peak = node.status_bytes("VmHWM") as u64;
    assert!(peak < limit, "its peak was {} MB", peak / MB);
}

#[test]
fn a_script_its_replica_and_a_restart_keep_no_overwritten_values() {
    let node = Server::node(&["--appendonly", "yes"]);
    let replica = Server::node(&["--replicaof", &format!("127.0.0.1 {}", node.port())]);
    replica.wait_for("master_link_status", "up");
    let mut client = node.client();
    client.text("SETRANGE a 10000000 x");
    // 600 MB in one record.
    client.call::<()>(("EVAL", "for i = 1, 60 do redis.call('copy', 'a', 'b', 'replace') end", 0));
    until("the replica to have it", || replica.client().text("EXISTS b") == "1");
    assert_peak_below(&node, 250 * MB);
    assert_peak_below(&replica, 250 * MB);

    node.restart();
    assert_eq!(node.client().text("STRLEN b"), "10000001");
    assert_peak_below(&node, 250 * MB);
}

#[test]
fn a_save_does_not_make_a_cache_evict_more_than_is_written() {
    for size in [20_000, 100_000, 1_000_000] {
        let node = Server::node(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "no"]);
        let mut client = node.client();
        let write = |keys: std::ops::Range<u64>, pipeline: &mut redis::Pipeline| {
            keys.for_each(|key| _ = pipeline.cmd("SETRANGE").arg(key).arg(size).arg("x"));
        };
        let (mut filling, mut during) = (redis::pipe(), redis::pipe());
        write(0..70 * MB / size, &mut filling);
        filling.exec(client.connection()).unwrap();
        let keys: u64 = client.call("DBSIZE");

        write(1_000_000..1_000_000 + keys / 5, during.cmd("BGSAVE"));
        during.exec(client.connection()).unwrap();
        node.wait_for("rdb_bgsave_in_progress", "0");
        assert_eq!(client.info("rdb_last_bgsave_status"), "ok");
        let left: u64 = client.call("DBSIZE");
        assert!(left > keys * 90 / 100, "{left} of {keys} values of {size} bytes are left");
    }
}

#[test]
fn the_memory_of_a_big_script_goes_back_to_the_system() {
    // What a function keeps lies among the rest, which would keep the C library's allocator from shrinking.
    const LIBRARY: &str = "#!lua name=big\nlocal kept redis.register_function('big', function() \
        local t, s = {}, ('x'):rep(1000) for i = 1, 1e5 do t[i] = s .. i end kept = t[#t] return #t end)";
    let node = Server::node(&["--appendonly", "no"]);
    let mut client = node.client();
    client.call::<()>(("FUNCTION", "LOAD", LIBRARY));
    let before = figure(&mut client, "used_memory_rss");
    assert_eq!(client.text("FCALL big 0"), "100000");
    until("the memory to be given back", || figure(&mut client, "used_memory_rss") < before + 30 * MB);
}
