//! A node's memory as the kernel sees it: its peak, what stays given back, and a cgroup's limit.

use std::fs;

use picket_tests::{Client, Host, MemoryCgroup, Program, Relay, Server, scratch_folder, until};

const MB: usize = 1 << 20;

fn run_script(client: &mut Client, script: &str) {
    client.call::<()>(("EVAL", script, 0));
}

/// Writes values of `len` bytes until one is refused, and returns how many were not.
fn fill(client: &mut Client, len: usize) -> usize {
    let value = vec![b'x'; len];
    let mut outcomes = (0..).map(|key| (key, client.try_call::<()>(("SET", key, &value))));
    let (count, refusal) = outcomes.find_map(|(key, outcome)| Some((key, outcome.err()?))).unwrap();
    assert_eq!(refusal.code(), Some("OOM"), "{refusal}");
    count
}

#[test]
fn a_large_value_is_held_only_twice_on_its_way_and_then_once() {
    const LEN: usize = 80 * MB;
    let flags = ["--repl-backlog-size", "1mb", "--auto-aof-rewrite-percentage", "0", "--save", ""];
    let primary = Server::node(&flags);
    let replica = Server::node(&[&flags[..], &["--replicaof", &format!("127.0.0.1 {}", primary.port())]].concat());
    replica.wait_for("master_link_status", "up");
    let empty = primary.status_bytes("VmHWM");
    let value: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(LEN / 251);
    let mut pipeline = redis::pipe();
    pipeline.incr("count", 1).set("big", &value).incr("count", 1).exec(primary.client().connection()).unwrap();

    let check = |node: &Server, name: &str| {
        until("the write to arrive", || node.client().text("GET count") == "2");
        let peak = node.status_bytes("VmHWM") - empty;
        assert!(peak < LEN * 28 / 10, "{name} took {} MB", peak / MB);
        until("the copies to be given back", || node.status_bytes("VmRSS") < empty + LEN * 13 / 10);
        assert!(node.client().call::<Vec<u8>>(("GET", "big")) == value);
    };
    check(&replica, "the replica");
    check(&primary, "the primary");
    primary.restart();
    check(&primary, "the replay");
}

#[test]
fn freed_memory_cannot_be_refilled_and_full_pages_may_be_huge_again() {
    let node = Server::node(&["--appendonly", "no", "--activedefrag", "no"]);
    let mut client = node.client();
    let denied_at_first = node.bytes_denied_huge_pages();
    let fill = "for i = 1, 5000 do redis.call('SETRANGE', i, 20000, 'x') redis.call('SETRANGE', -i, 200, 'y') end";
    run_script(&mut client, fill);
    let full = node.status_bytes("RssAnon");
    run_script(&mut client, "for i = 1, 5000 do redis.call('DEL', i) end");
    until("the memory to be given back for good", || {
        node.status_bytes("RssAnon") + node.refillable_bytes() < full - 70 * MB
    });
    assert!(node.bytes_denied_huge_pages() > denied_at_first + 40 * MB);

    run_script(&mut client, fill);
    assert!(node.bytes_denied_huge_pages() < denied_at_first + 30 * MB, "full ranges may have huge pages again");
    assert_eq!(client.text("GETRANGE 5000 19999 20000"), "\0x");
}

#[test]
fn huge_pages_can_be_disabled() {
    for (setting, status) in [("yes", "THP_enabled:\t0"), ("no", "THP_enabled:\t1")] {
        let node = Server::node(&["--disable-thp", setting]);
        assert!(fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap().contains(status));
    }
}

#[test]
fn with_no_maxmemory_writes_are_refused_near_the_limit_of_a_parent_cgroup() {
    let parent = MemoryCgroup::new(128 << 20);
    let cgroup = parent.child();
    let node = cgroup.node(&[]);
    let mut client = node.client();
    assert_eq!(client.info("cgroup_memory_limit"), (128 * MB).to_string());

    let count = fill(&mut client, 100_000);
    assert!(count > 600, "only {count} values fit");
    until("the node to say that it is full", || {
        // Buffers that are given back make room for a little more.
        _ = client.try_call::<()>(("SETRANGE", format!("more{}", fastrand::u32(..)), 100_000, "x"));
        client.info("cgroup_memory_status") == "refusing-writes"
            && node.log().contains("near its cgroup's memory limit")
    });
    assert_eq!(client.call::<Vec<u8>>(("GET", 0)).len(), 100_000);
    client.call::<()>(("DEL", (0..300).collect::<Vec<_>>()));
    until("writes to be taken again", || client.text("SET k v") == "OK");

    parent.set_limit(256 << 20);
    node.wait_for("cgroup_memory_limit", &(256 * MB).to_string());
    assert!(fill(&mut client, 100_000) > count + 600);
}

#[test]
fn a_full_node_saves_and_restores_its_backlog_within_its_cgroup() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&["--repl-backlog-size", "40mb", "--save", "", "--auto-aof-rewrite-percentage", "0"]);
    let replica = Server::node(&["--replicaof", &format!("127.0.0.1 {}", node.port())]);
    replica.wait_for("master_link_status", "up");
    replica.kill();
    let mut client = node.client();
    let count = fill(&mut client, 100_000);
    client.text("BGREWRITEAOF");
    node.wait_for("aof_rewrite_in_progress", "0");
    assert!(node.terminate().success());
    assert!(node.dir().join("log/backlog.bin").metadata().unwrap().len() > 30 << 20);
    node.start();
    assert_eq!(node.client().call::<usize>("DBSIZE"), count);
}

#[test]
fn a_replica_that_stands_still_does_not_take_a_cache_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(160 << 20);
    let node = cgroup.node(&["--maxmemory", "80mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "no"]);
    let replica = Server::node(&["--replicaof", &format!("127.0.0.1 {}", node.port())]);
    replica.wait_for("master_link_status", "up");
    replica.freeze();
    let (mut client, value) = (node.client(), vec![b'x'; 100_000]);
    (0..2500).for_each(|key| client.call::<()>(("SET", key, &value)));
    assert!(node.log().contains("dropped the replica"));
}

#[test]
fn what_a_slow_full_sync_still_needs_gets_no_write_refused() {
    for deletion in ["FLUSHALL".to_owned(), (0..650).fold("DEL".to_owned(), |line, key| format!("{line} {key}"))] {
        let cgroup = MemoryCgroup::new(128 << 20);
        let node = cgroup.node(&["--appendonly", "no", "--save", "", "--repl-backlog-size", "1mb"]);
        let (mut client, relay) = (node.client(), Relay::to(node.address()));
        let write_all = |client: &mut Client| {
            (0..650).for_each(|key| client.call::<()>(("SETRANGE", key, 99_999, "x")));
        };
        write_all(&mut client);
        relay.throttle(100_000);
        // Started with `replicaof`, it could be loading before it is first seen to be ready.
        let replica = Server::node(&[]);
        replica.client().text(&format!("REPLICAOF 127.0.0.1 {}", relay.address().port()));
        replica.wait_for("loading", "1");
        client.text(&deletion);
        write_all(&mut client);
        relay.throttle(0);
        replica.wait_for("master_link_status", "up");
        assert_eq!(node.client().info("sync_full"), "1");
    }
}

#[test]
fn the_holes_that_eviction_leaves_do_not_take_a_cache_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&["--maxmemory", "90mb", "--maxmemory-policy", "allkeys-random", "--appendonly", "no"]);
    let mut client = node.client();
    for round in 0..90 {
        run_script(&mut client, &format!("for i = 1, 1000 do redis.call('SETRANGE', '{round}:' .. i, 990, 'x') end"));
    }
    let value = vec![b'x'; 500_000];
    for key in 0..200 {
        until("a write to be taken", || match client.try_call::<()>(("SET", key, &value)) {
            Err(error) if error.code() == Some("OOM") => false,
            outcome => outcome.map(|()| true).unwrap(),
        });
    }
}

#[test]
fn no_request_or_reply_takes_a_node_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&[]);
    let refusal = node.client().try_call::<()>(("SET", "big", vec![b'x'; 70 * MB])).unwrap_err();
    assert!(refusal.code() == Some("OOM") || refusal.is_io_error(), "{refusal}");
    assert!(node.client().try_call::<()>(("SET", "big", vec![b'x'; 200 * MB])).is_err());

    let mut client = node.client();
    let mut subscribers: Vec<_> = (0..40).map(|_| node.wire()).collect();
    subscribers.iter_mut().for_each(|wire| _ = wire.send("SUBSCRIBE news\r\n").reply());
    client.call::<()>(("PUBLISH", "news", vec![b'x'; 8 * MB]));
    drop(subscribers);
    until("a write to be taken", || client.text("SETRANGE big 8000000 x") == "8000001");

    let mut readers: Vec<_> = (0..40).map(|_| node.wire()).collect();
    let mut turned_away = || {
        let info = client.text("INFO everything");
        let count = |prefix| info.split_once(prefix)?.1.lines().next()?.parse::<usize>().ok();
        count("evicted_clients:").unwrap() + count("errorstat_OOM:count=").unwrap_or(0)
    };
    let before = turned_away();
    readers.iter_mut().for_each(|wire| _ = wire.send("GET big\r\nGET big\r\n"));
    until("most readers to be refused or evicted", || turned_away() > before + 10);
    assert_eq!(cgroup.oom_kills(), 0);
}

#[test]
fn a_reply_that_does_not_fit_is_an_error() {
    const NO_ROOM: &str = "OOM there is not enough memory for the reply";
    let cgroup = MemoryCgroup::new(160 << 20);
    let node = cgroup.node(&["--appendonly", "no", "--save", ""]);
    let mut wire = node.wire();
    let mut client = node.client();
    for (fill, reads) in [
        ("redis.call('RPUSH', 'k', item)", &["LRANGE k 0 -1", "DUMP k"][..]),
        ("redis.call('HSET', 'k', i, item)", &["HGETALL k", "HSCAN k 0 COUNT 10000"]),
        ("redis.call('XADD', 'k', '*', 'field', item)", &["XRANGE k - +"]),
        ("redis.call('SET', i .. item, 1)", &["KEYS *", "SCAN 0 COUNT 10000"]),
        ("redis.call('APPEND', 'k', i <= 100 and item or '')", &[&format!("MGET{}", " k".repeat(30))]),
    ] {
        run_script(&mut client, &format!("local item = string.rep('x', 100000) for i = 1, 850 do {fill} end"));
        for read in reads {
            wire.send(format!("PING\r\n{read}\r\nPING\r\n")).expect(format!("+PONG\r\n-{NO_ROOM}\r\n+PONG\r\n"));
            wire.send(format!("MULTI\r\n{read}\r\nPING\r\nEXEC\r\n"));
            wire.expect(format!("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n-{NO_ROOM}\r\n+PONG\r\n"));
            let words: Vec<_> = read.split(' ').collect();
            let refusal = client.try_call::<()>(("EVAL", "return redis.call(unpack(ARGV))", 0, words)).unwrap_err();
            assert_eq!(refusal.code(), Some("OOM"), "{refusal}");
        }
        client.text("FLUSHALL");
        // The next script needs the room.
        until("the memory to be given back", || node.status_bytes("RssAnon") < 40 * MB);
    }

    run_script(&mut client, "redis.call('SETRANGE', 'k', 999999, 'x')");
    assert_eq!(client.call::<Vec<Vec<u8>>>(("MGET", vec!["k"; 100])).len(), 100, "one that fits is sent");
}

#[test]
fn a_write_whose_reply_does_not_fit_loses_nothing() {
    let cgroup = MemoryCgroup::new(160 << 20);
    let node = cgroup.node(&["--save", "", "--auto-aof-rewrite-percentage", "0"]);
    let mut client = node.client();
    client.call::<()>(("SETRANGE", "k", 89_999_999, "x"));
    assert_eq!(client.try_call::<()>(("GETDEL", "k")).unwrap_err().code(), Some("OOM"));
    assert_eq!(client.text("STRLEN k"), "90000000");

    // It was logged while there was room for its reply, and is replayed when there is none.
    cgroup.set_limit(320 << 20);
    node.wait_for("cgroup_memory_limit", &(320 * MB).to_string());
    assert_eq!(client.call::<Vec<u8>>(("GETDEL", "k")).len(), 90_000_000);
    node.kill();
    cgroup.set_limit(160 << 20);
    node.start();
    assert_eq!(node.client().text("DBSIZE"), "0");
}

#[test]
fn a_pop_that_a_script_has_no_room_for_evicts_nothing() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&["--save", "", "--maxmemory", "80mb", "--maxmemory-policy", "allkeys-lru"]);
    let mut client = node.client();
    (0..300).for_each(|key| client.call::<()>(("SETRANGE", key, 99_999, "x")));
    (0..300).for_each(|_| client.call::<()>(("RPUSH", "q", vec![b'x'; 100_000])));
    assert!(client.try_call::<()>(("EVAL", "return #redis.call('LPOP', 'q', 300)", 0)).is_err());
    client.text("SET small 1");
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn a_transaction_of_small_steps_does_not_take_a_node_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&["--save", ""]);
    let mut client = node.client();
    client.call::<()>(("SET", "a", vec![b'x'; 500_000]));
    client.text("MULTI");
    (0..300).for_each(|key| client.call::<()>(("COPY", "a", key)));
    assert_eq!(client.try_call::<Vec<i64>>("EXEC").ok(), None);
    assert!((100..300).contains(&client.call::<usize>("DBSIZE")));
}

#[test]
fn what_is_allowed_on_a_full_node_does_not_take_it_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(96 << 20);
    let node = cgroup.node(&["--save", "", "--appendonly", "no"]);
    let mut client = node.client();
    for _ in 0..40 {
        run_script(&mut client, "for i = 1, 10000 do redis.call('XADD', 's', '*', 'f', 1) end");
    }
    client.text("XGROUP CREATE s g 0");
    let filler = vec![b'x'; 100_000];
    assert!((0..1000).any(|key| client.try_call::<()>(("SET", key, &filler)).is_err()));

    let mut tracker = node.client();
    tracker.text("CLIENT TRACKING ON");
    (0..400).for_each(|key| tracker.call::<()>(("GET", format!("{key:>60000}"))));
    assert!(client.info("tracking_total_keys").parse::<usize>().unwrap() < 400);

    let read = ("XREADGROUP", "GROUP", "g", "c", "COUNT", 1000, "STREAMS", "s", ">");
    let refusal = (0..400).find_map(|_| client.try_call::<()>(read).err());
    assert_eq!(refusal.expect("a read is refused").code(), Some("OOM"));
    assert_eq!(client.text("DEL s"), "1");
}

#[test]
fn no_script_takes_a_node_past_its_cgroup() {
    let cgroup = MemoryCgroup::new(128 << 20);
    let node = cgroup.node(&["--save", "", "--auto-aof-rewrite-percentage", "0"]);
    let mut client = node.client();
    for script in [
        "return #string.rep('x', 200000000)",
        "local all, item = {}, string.rep('x', 100000) for i = 1, 3000 do all[i] = i .. item end",
        "local item = string.rep('x', 100000) for i = 1, 3000 do redis.call('SET', i, item) end",
        "for i = 1, 3000 do redis.call('SETRANGE', 'k' .. i, 100000, 'x') end",
    ] {
        let refusal = client.try_call::<()>(("EVAL", script, 0)).unwrap_err();
        assert!(refusal.to_string().contains("memory"), "{script}: {refusal}");
        run_script(&mut client, "redis.call('DEL', 'lock')");
        client.text("FLUSHALL");
        until("the memory to be given back", || node.status_bytes("RssAnon") < 40 * MB);
    }
}

/// The node's own `/proc` files are replaced, in a mount namespace, by ones that lead to a tree of plain files.
#[test]
fn the_limit_and_usage_of_a_version_2_cgroup_are_followed() {
    const ENTER: &str =
        r#"for file in cgroup mountinfo; do mount --bind "$0/$file" /proc/$$/$file || exit; done; exec "$@""#;
    let folder = scratch_folder();
    let write = |file: &str, text: &str| {
        let (path, draft) = (folder.path().join(file), folder.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, format!("{text}\n")).and_then(|()| fs::rename(draft, path)).unwrap();
    };
    let root = folder.path().display().to_string();
    write("cgroup", "0::/pod/node");
    write("mountinfo", &format!("35 24 0:30 / {root}/tree rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"));
    write("tree/cgroup.controllers", "cpu memory");
    for (cgroup, limit) in [("pod", (256 * MB).to_string()), ("pod/node", "max".into())] {
        write(&format!("tree/{cgroup}/memory.max"), &limit);
        write(&format!("tree/{cgroup}/memory.current"), &(250 * MB).to_string());
    }
    let set_usage = |anon, file| write("tree/pod/node/memory.stat", &format!("anon {anon}\nfile {file}\nanon_thp 0"));
    set_usage(10 * MB, 240 * MB);
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", ENTER, &root].map(String::from).into();
    let node = Server::on(Host { wrapper, ..Host::default() }, Program::Node, &[]);
    node.start();
    let mut client = node.client();
    assert_eq!(client.info("cgroup_memory_limit"), (256 * MB).to_string());
    assert_eq!(client.text("SET k v"), "OK", "the page cache does not count");

    set_usage(240 * MB, 10 * MB);
    until("another process to take the room", || client.text("SET k v").contains("OOM"));
    set_usage(10 * MB, 0);
    until("the room to be back", || client.text("SET k v") == "OK");

    write("tree/pod/node/memory.max", &(128 * MB).to_string());
    node.wait_for("cgroup_memory_limit", &(128 * MB).to_string());
    write("tree/pod/node/memory.max", "max");
    write("tree/pod/memory.max", "max");
    node.wait_for("cgroup_memory_limit", "0");
}

#[test]
fn a_maxmemory_that_leaves_no_room_is_warned_of() {
    let cgroup = MemoryCgroup::new(256 << 20);
    let node = cgroup.node(&["--maxmemory", "192mb"]);
    assert_eq!(node.client().info("cgroup_memory_status"), "ok");
    assert!(!node.log().contains("leaves no room"));
    node.client().text("CONFIG SET maxmemory 250mb");
    assert_eq!(node.client().info("cgroup_memory_status"), "maxmemory-too-high");
    until("a warning", || node.log().contains("maxmemory of 250 MB leaves no room under the cgroup's limit of 256 MB"));
}

#[test]
fn a_cache_of_large_values_lives_in_a_third_more_than_its_maxmemory() {
    let cgroup = MemoryCgroup::new((256 << 20) * 13 / 10);
    let node = cgroup.node(&["--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru"]);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = node.client();
            scope.spawn(move || {
                let value = vec![writer; 10_000_000];
                for round in 0..20 {
                    let key = format!("{writer}:{round}");
                    client.call::<()>(("SET", &key, &value));
                    assert!(client.call::<Option<Vec<u8>>>(("GET", &key)).is_none_or(|read| read == value));
                }
            });
        }
    });
    assert_eq!(cgroup.oom_kills(), 0);
    assert!(node.client().call::<usize>("DBSIZE") >= 15);
}
