//! `dump.rdb`: when it is written, what it holds, and when a start prefers it to the log.

use std::fs;

use picket_tests::{Load, Server, until};

use super::{check, node};
use crate::log::digest;

const EVERY_TYPE: &str = "
    SET string value PXAT 4102444800000
    RPUSH list a b
    SADD set a 1
    ZADD zset 1.5 a
    HSET hash a 1
    XADD stream 1-1 a 1
    BF.ADD filter a
    SELECT 9
    SETRANGE heavy 3000000 x
";

fn header_after_save(node: &Server) -> String {
    check(node, "SAVE => OK");
    String::from_utf8_lossy(&fs::read(node.dir().join("dump.rdb")).unwrap()[..9]).into()
}

#[test]
fn every_type_comes_back_from_a_save_and_from_a_reload() {
    let node = node(&[]);
    check(&node, EVERY_TYPE);
    let before = digest(&node);
    check(&node, "DEBUG RELOAD => OK \n SAVE => OK \n SET unsaved 1");
    assert_eq!(node.client().info("rdb_changes_since_last_save"), "1");
    node.restart();
    assert_eq!(digest(&node), before);
}

#[test]
fn the_file_has_the_oldest_version_that_holds_its_data() {
    let node = node(&[]);
    for (commands, header) in [
        (EVERY_TYPE, "REDIS0009"),
        ("XGROUP CREATE stream group 0", "REDIS0010"),
        ("XGROUP CREATECONSUMER stream group idle", "REDIS0011"),
        ("HEXPIRE hash 1000 FIELDS 1 a", "REDIS0012"),
        ("DEL hash stream", "REDIS0009"),
    ] {
        check(&node, commands);
        assert_eq!(header_after_save(&node), header, "{commands}");
    }
}

#[test]
fn a_save_under_writes_shows_one_instant_and_a_kill_leaves_a_whole_file() {
    const ACCOUNTS: usize = 20_000;
    let node = node(&[]);
    let mut opening = redis::pipe();
    (0..ACCOUNTS).for_each(|account| _ = opening.set(account, 0).set(format!("filler:{account}"), "f".repeat(100)));
    opening.exec(node.client().connection()).unwrap();

    let mut client = node.client();
    let transfers = Load::start((), move |()| {
        let (from, to) = (fastrand::usize(..ACCOUNTS), fastrand::usize(..ACCOUNTS));
        redis::pipe().atomic().decr(from, 7).incr(to, 7).exec(client.connection()).is_ok()
    });
    transfers.advance(100);
    check(&node, "SAVE => OK \n BGSAVE => Background saving started");
    node.kill();
    transfers.stop();
    node.start();
    let balances: Vec<i64> = node.client().call(("MGET", (0..ACCOUNTS).collect::<Vec<_>>()));
    assert!(balances.iter().any(|&balance| balance != 0));
    assert_eq!(balances.iter().sum::<i64>(), 0);
}

#[test]
fn rules_save_by_themselves_and_at_shutdown() {
    let node = node(&["--save", "1 2"]);
    check(&node, "MSET a 1 b 2");
    node.wait_for("rdb_saves", "1");
    check(&node, "SET c 3");
    assert!(node.terminate().success());
    node.start();
    check(&node, "DBSIZE => 3 \n SET d 4");
    node.client().send("SHUTDOWN NOSAVE");
    node.wait_for_exit();
    node.start();
    check(&node, "DBSIZE => 3");
}

#[test]
fn a_failed_save_stops_writes_and_the_shutdown_until_one_succeeds() {
    let node = node(&["--save", "3600 1"]);
    let obstacle = node.dir().join("dump.rdb");
    fs::create_dir(&obstacle).unwrap();
    check(&node, "SET a 1 \n SHUTDOWN => ERR Errors trying to SHUTDOWN. Check logs. \n GET a => 1");
    assert_eq!(node.client().info("rdb_last_bgsave_status"), "err");
    assert!(node.client().text("SET a 2").starts_with("MISCONF"));
    assert!(!node.dir().join("dump.rdb.new").exists());

    fs::remove_dir(obstacle).unwrap();
    check(&node, "SAVE => OK \n SET a 2 => OK");
}

#[test]
fn switching_appendonly_between_starts_never_brings_old_data_back() {
    let node = node(&["--appendonly", "yes"]);
    let restart_with = |appendonly| {
        node.add_flags(&["--appendonly", appendonly]);
        node.restart();
    };
    check(&node, "SAVE \n SET state logged");
    let modified = |name| fs::metadata(node.dir().join(name)).unwrap().modified().unwrap();
    until("the log to be the newer file", || {
        check(&node, "SET state logged");
        modified("log/tail-1.log") > modified("dump.rdb")
    });
    restart_with("no");
    check(&node, "GET state => logged \n SET state saved \n SAVE");
    restart_with("yes");
    check(&node, "GET state => saved");
}

#[test]
fn a_shutdown_right_after_the_log_is_switched_on_keeps_the_newest_data() {
    let node = Server::node(&[]);
    check(&node, "SET k 1 => OK \n CONFIG SET appendonly no => OK");
    node.wait_for("aof_enabled", "0");
    check(&node, "SET k 2 => OK \n SETRANGE ballast 30000000 x => 30000001");
    node.wire().send("CONFIG SET appendonly yes\r\nSHUTDOWN\r\n").until_closed();
    node.wait_for_exit();
    node.start();
    check(&node, "GET k => 2");
}

#[test]
fn a_snapshot_is_as_old_as_its_beginning_whatever_its_file_says() {
    let node = Server::node(&[]);
    check(&node, "SET k old => OK \n SAVE => OK");
    let saved_at = node.client().call::<u64>("LASTSAVE");
    until("a later second", || node.client().call::<(u64, u64)>("TIME").0 > saved_at + 1);
    check(&node, "SET k new => OK");
    node.kill();
    let dump = node.dir().join("dump.rdb");
    fs::write(&dump, fs::read(&dump).unwrap()).unwrap();
    node.add_flags(&["--appendonly", "no"]);
    node.start();
    check(&node, "GET k => new");
}

#[test]
fn a_folder_named_log_that_is_not_pickets_is_left_alone() {
    let node = Server::new(picket_tests::Program::Node, &["--appendonly", "no"]);
    let theirs = node.dir().join("log/redis.log");
    fs::create_dir(node.dir().join("log")).and_then(|()| fs::write(&theirs, "mine")).unwrap();
    node.start();
    check(&node, "SAVE => OK");
    assert!(node.terminate().success());
    assert_eq!(fs::read_to_string(theirs).unwrap(), "mine");
}
