//! `maxmemory-clients`, and the memory that connections hold.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use picket_tests::{Client, Server, TIMEOUT, until};

const MB: usize = 1 << 20;
const KEYS: usize = 2800;

fn figure(client: &mut Client, field: &str) -> usize {
    client.info(field).parse().unwrap()
}

/// A cache of 40 MB that is seven tenths full. The keys are `1` and up.
fn cache(flags: &[&str]) -> (Server, Client) {
    let node = Server::node(&["--maxmemory", "40mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "no"]);
    let mut client = node.client();
    if !flags.is_empty() {
        client.call::<()>(("CONFIG", "SET", flags));
    }
    client.call::<()>(("EVAL", "for i = 1, ARGV[1] do redis.call('SETRANGE', i, 9999, 'x') end", 0, KEYS));
    assert_eq!(client.call::<usize>("DBSIZE"), KEYS);
    (node, client)
}

#[track_caller]
fn assert_is_mostly_kept(client: &mut Client) {
    assert_eq!(client.text("SET after 1"), "OK");
    let left = client.call::<usize>("DBSIZE");
    assert!(left > KEYS * 8 / 10, "{left} keys are left");
}

/// Sends what the node takes before it closes the connection, and reads nothing.
fn send_and_ignore(node: &Server, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(node.address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    _ = socket.write_all(bytes.as_ref());
    socket
}

fn bulk(len: usize) -> String {
    format!("${len}\r\n{}\r\n", "x".repeat(len))
}

#[test]
fn idle_connections_give_their_buffers_back() {
    let node = Server::node(&["--appendonly", "no"]);
    let (mut observer, value) = (node.client(), vec![b'x'; 100_000]);
    let before = figure(&mut observer, "used_memory");
    let mut pool: Vec<_> = (0..100).map(|_| node.client()).collect();
    for client in &mut pool {
        client.call::<()>(("SET", "page", &value));
        client.call::<()>(("EXISTS", vec!["a"; 5000]));
        assert_eq!(client.call::<Vec<u8>>(("GET", "page")), value);
    }
    until("the buffers to be freed", || figure(&mut observer, "mem_clients_normal") < MB / 2);
    until("their memory to be free", || figure(&mut observer, "used_memory") < before + 4 * MB);
    drop(pool);
    node.wait_for("connected_clients", "2");
    until("nothing to be left of them", || figure(&mut observer, "mem_clients_normal") < MB / 16);
}

#[test]
fn the_limit_is_a_size_or_a_percentage() {
    let node = Server::node(&[]);
    let mut client = node.client();
    assert_eq!(client.text("CONFIG GET maxmemory-clients"), "[maxmemory-clients, auto]");
    for (given, shown) in [("10%", "10%"), ("1MB", "1048576"), ("0", "0"), ("AUTO", "auto")] {
        assert_eq!(client.text(&format!("CONFIG SET maxmemory-clients {given}")), "OK");
        assert_eq!(client.text("CONFIG GET maxmemory-clients"), format!("[maxmemory-clients, {shown}]"));
    }
    for bad in ["101%", "-1", "%", "1.5%", "many"] {
        assert!(client.text(&format!("CONFIG SET maxmemory-clients {bad}")).contains("argument must be"), "{bad}");
    }
}

#[test]
fn every_kind_of_memory_gets_a_client_evicted() {
    let (node, mut client) = cache(&["maxmemory-clients", "10%"]);
    let mut evicted = 0;
    let mut expect_eviction = |client: &mut Client, kind: &str, provoke: &dyn Fn(&mut Client)| {
        evicted += 1;
        until(kind, || {
            provoke(client);
            figure(client, "evicted_clients") == evicted
        });
    };
    let message = vec![b'x'; 100_000];
    let set = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n{}", bulk(100_000));
    let watches: String = (0..400).map(|key| format!("WATCH {key:020000}\r\n")).collect();
    for (kind, requests) in [
        ("replies", "GET 1\r\n".repeat(10_000)),
        ("a partial request", format!("*2\r\n$4\r\nECHO\r\n$99000000\r\n{}", "x".repeat(8 * MB))),
        ("requests behind a wait", format!("BLPOP q 0\r\n{}", set.repeat(80))),
        ("requests behind a deferred reply", format!("WAIT 1 0\r\n{}", set.repeat(80))),
        ("a transaction", format!("MULTI\r\n{}", set.repeat(80))),
        ("watched keys", watches),
    ] {
        let _socket = send_and_ignore(&node, requests);
        expect_eviction(&mut client, kind, &|_| ());
    }
    for listener in ["SUBSCRIBE news\r\n", "MONITOR\r\n"] {
        let _socket = send_and_ignore(&node, listener);
        expect_eviction(&mut client, listener, &|client| client.call(("PUBLISH", "news", &message)));
    }
    assert_is_mostly_kept(&mut client);
}

#[test]
fn the_largest_client_goes_first_unless_it_is_exempt() {
    let node = Server::node(&["--maxmemory-clients", "10mb"]);
    let queue = |name: &str, opening: &str, megabytes: usize| {
        let mut client = node.client();
        client.text(opening);
        client.call::<()>(("CLIENT", "SETNAME", name));
        client.call::<()>("MULTI");
        (0..10 * megabytes).for_each(|_| client.call(("ECHO", vec![b'x'; MB / 10])));
        client
    };
    let _clients = [queue("exempt", "CLIENT NO-EVICT on", 5), queue("large", "PING", 3), queue("small", "PING", 2)];
    node.wait_for("evicted_clients", "1");
    let names = || ["exempt", "large", "small"].map(|name| node.client().text("CLIENT LIST").contains(name));
    until("only the large one to be gone", || names() == [true, false, true]);
}

#[test]
fn by_default_readers_that_stop_are_evicted_and_the_cache_stays() {
    let (node, mut client) = cache(&["client-stall-timeout", "2"]);
    client.text("SETRANGE big 2000000 x");
    let mut sockets = vec![send_and_ignore(&node, "GET 1\r\n".repeat(30_000))];
    let keeps_big = "SETRANGE big 2000000 x\r\nGET big\r\n".repeat(50);
    sockets.extend((0..12).map(|_| send_and_ignore(&node, &keeps_big)));
    // Two of them fit into the tenth of the memory that stalled clients may keep.
    until("the others to be evicted", || figure(&mut client, "evicted_clients") >= sockets.len() - 2);
    assert_is_mostly_kept(&mut client);
}

#[test]
fn by_default_a_client_that_reads_late_gets_every_reply() {
    let (node, mut client) = cache(&[]);
    let mut socket = send_and_ignore(&node, "GET 1\r\n".repeat(20_000));
    socket.shutdown(Shutdown::Write).unwrap();
    until("the pipeline to start", || figure(&mut client, "keyspace_hits") > 0);
    let replies = std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
    assert_eq!(replies as usize, 20_000 * bulk(10_000).len());
    assert_eq!((figure(&mut client, "evicted_clients"), figure(&mut client, "evicted_keys")), (0, 0));
}

#[test]
fn by_default_a_slow_reader_gets_every_reply_and_holds_little() {
    const REQUESTS: usize = 10_000;
    let (node, mut client) = cache(&[]);
    let mut socket = send_and_ignore(&node, "GET 1\r\n".repeat(REQUESTS));
    // At 10 KB a second, the node sees no progress for seconds on end.
    for _ in 0..80 {
        socket.read_exact(&mut [0; 1000]).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        assert!(figure(&mut client, "mem_clients_normal") < 6 * MB);
    }
    socket.read_exact(&mut vec![0; REQUESTS * bulk(10_000).len() - 80_000]).unwrap();
    assert_eq!(figure(&mut client, "evicted_keys"), 0);
}

#[test]
fn by_default_a_client_that_sends_faster_than_it_reads_is_slowed_down() {
    const REQUESTS: usize = 12_000;
    let node = Server::node(&["--maxmemory", "40mb", "--appendonly", "no"]);
    let mut client = node.client();
    let mut socket = send_and_ignore(&node, "");
    let mut sender = socket.try_clone().unwrap();
    let request = format!("*2\r\n$4\r\nECHO\r\n{}", bulk(10_000));
    let sending = std::thread::spawn(move || (0..REQUESTS).try_for_each(|_| sender.write_all(request.as_bytes())));
    let mut input = 0;
    until("the node to stop reading", || {
        let before = std::mem::replace(&mut input, figure(&mut client, "total_net_input_bytes"));
        assert_eq!(figure(&mut client, "evicted_clients"), 0);
        input < before + 1000 && figure(&mut client, "mem_clients_normal") > 32 * MB
    });
    socket.read_exact(&mut vec![0; REQUESTS * bulk(10_000).len()]).unwrap();
    sending.join().unwrap().unwrap();
}

#[test]
fn by_default_a_value_of_most_of_the_memory_can_be_read() {
    let node = Server::node(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]);
    let mut client = node.client();
    client.call::<()>(("SET", "big", vec![b'x'; 40 * MB]));
    let mut reader = send_and_ignore(&node, "GET big\r\n");
    until("the reply to wait", || figure(&mut client, "mem_clients_normal") > 30 * MB);
    assert_eq!(client.text("SET other 1"), "OK");
    reader.read_exact(&mut vec![0; bulk(40 * MB).len()]).unwrap();
    assert_eq!(client.text("SET another 1"), "OK");
    assert_eq!(client.text("DBSIZE"), "3");
}

#[test]
fn by_default_a_collection_of_most_of_the_memory_can_be_read() {
    let node = Server::node(&["--maxmemory", "90mb", "--appendonly", "no"]);
    let mut client = node.client();
    client.call::<()>(("EVAL", "for i = 1, 700 do redis.call('RPUSH', 'list', string.rep('x', 100000)) end", 0));
    assert_eq!(client.call::<Vec<Vec<u8>>>(("LRANGE", "list", 0, -1)).len(), 700);
}

#[test]
fn by_default_many_clients_can_read_a_large_value_at_once() {
    let node = Server::node(&["--maxmemory", "64mb", "--appendonly", "no"]);
    let mut client = node.client();
    client.call::<()>(("SET", "big", vec![b'x'; 20 * MB]));
    let readers: Vec<_> = (0..5).map(|_| send_and_ignore(&node, "GET big\r\n")).collect();
    until("the replies to be made", || figure(&mut client, "keyspace_hits") == readers.len());
    let mut reply = vec![0; bulk(20 * MB).len()];
    readers.into_iter().for_each(|mut reader| reader.read_exact(&mut reply).unwrap());
}

#[test]
fn by_default_a_client_is_not_evicted_for_waiting_or_for_what_others_hold() {
    let node = Server::node(&["--maxmemory", "40mb", "--appendonly", "no", "--client-stall-timeout", "2"]);
    let (mut client, mut in_transaction, mut waiting) = (node.client(), node.client(), node.wire());
    in_transaction.call::<()>("MULTI");
    in_transaction.call::<()>(("ECHO", "x".repeat(10_000)));
    waiting.send(format!("BLPOP queue 0\r\n*2\r\n$6\r\nEXISTS\r\n{}", bulk(5 * MB)));
    // It stands still for less time than the others, and its eviction shows that they were looked at.
    let _stalled = send_and_ignore(&node, format!("*2\r\n$4\r\nECHO\r\n$99000000\r\n{}", "x".repeat(6 * MB)));
    until("the stalled client to be evicted", || figure(&mut client, "evicted_clients") > 0);

    client.text("LPUSH queue job");
    waiting.expect("*2\r\n$5\r\nqueue\r\n$3\r\njob\r\n:0\r\n");
    assert_eq!(in_transaction.call::<Vec<String>>("EXEC").len(), 1);
}

#[test]
fn a_pause_does_not_take_a_pipeline_over_its_query_buffer_limit() {
    const REQUESTS: usize = 40_000;
    let node = Server::node(&["--maxmemory", "256mb", "--client-query-buffer-limit", "1mb"]);
    let key = "k".repeat(200);
    node.client().call::<()>(("SET", &key, "x".repeat(600)));
    let mut socket = send_and_ignore(&node, format!("GET {key}\r\n").repeat(REQUESTS));
    socket.read_exact(&mut vec![0; REQUESTS * bulk(600).len()]).unwrap();
}
