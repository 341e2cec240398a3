//! Scripts that hold a real node up, and libraries that outlive one.

use picket_tests::{Client, Server, until};

fn start_endless_script(node: &Server, first_line: &str) -> Client {
    let mut client = node.client();
    // Without a blank, so that it is one word.
    client.send(&format!("EVAL {first_line}repeat(type)(0)until(false) 0"));
    until("the script to be slow", || node.client().text("PING").starts_with("BUSY"));
    client
}

#[test]
fn even_one_thread_answers_new_clients_and_lets_only_the_right_one_kill_a_script() {
    let node = Server::node(&["--io-threads", "1", "--busy-reply-threshold", "10"]);
    node.client().text("ACL SETUSER reader on >secret +get");
    for _ in 0..2 {
        let (mut caller, mut other) = (start_endless_script(&node, "redis.call('ping')"), node.client());
        assert_eq!(other.text("AUTH reader secret"), "OK");
        assert!(other.text("SCRIPT KILL").starts_with("NOPERM"));
        assert_eq!(node.client().text("SCRIPT KILL"), "OK");
        assert!(caller.receive().starts_with("ERR Script killed by user"));
        assert_eq!(caller.text("PING"), "PONG");
    }
}

#[test]
fn a_shutdown_in_the_middle_of_a_script_keeps_none_of_its_writes() {
    let node = Server::node(&["--busy-reply-threshold", "10"]);
    node.client().text("SET k before");
    let _caller = start_endless_script(&node, "redis.call('set','k','halfway')");
    assert!(node.client().text("SCRIPT KILL").starts_with("UNKILLABLE"));
    let mut operator = node.client();
    operator.send("SHUTDOWN NOSAVE");
    assert!(node.wait_for_exit().success());
    node.start();
    assert_eq!(node.client().text("GET k"), "before");
}

#[test]
fn a_library_is_in_a_full_sync_in_the_log_and_in_the_replicas_own_files() {
    let (primary, replica) = (Server::node(&[]), Server::node(&[]));
    let load = |server: &Server, name: &str| {
        let source = format!("#!lua name={name}\nredis.register_function('{name}', function() end)");
        server.client().call::<String>(("FUNCTION", "LOAD", source));
    };
    load(&primary, "early");
    load(&replica, "replaced");
    replica.client().text(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.wait_for("master_link_status", "up");
    load(&primary, "late");
    let libraries = primary.client().text("FUNCTION LIST");
    until("the replica to have both", || replica.client().text("FUNCTION LIST") == libraries);
    assert!(replica.terminate().success());
    primary.kill();
    for server in [&replica, &primary] {
        server.start();
        assert_eq!(server.client().text("FUNCTION LIST"), libraries);
    }
}
