//! Nodes on a disk that really fills up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use picket_protocol::slot::key_slot;
use picket_tests::{Client, Plan, Program, Server, eventually, scratch_folder, until};
use redis::RedisResult;
use tempfile::TempDir;

use super::{check, named};

const MB: usize = 1 << 20;
const DISK_SIZE: usize = 40 * MB;
const VALUES_PER_MB: usize = 8;

/// A tmpfs in the mount namespace of a process that waits for its input to end. That takes no privileges.
struct SmallDisk {
    holder: Child,
    root: PathBuf,
    _mount_point: TempDir,
}

impl SmallDisk {
    /// Moves the data folder of a server that is not running onto a new disk.
    fn under(server: &Server) -> Self {
        let mount_point = scratch_folder();
        let script = format!(r#"mount -t tmpfs -o size={DISK_SIZE} tmpfs "$0" && cp -a "$1/." "$0" && echo && cat"#);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(mount_point.path()).arg(server.dir());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some(), "cannot mount a tmpfs");
        let root = PathBuf::from(format!("/proc/{}/root{}", holder.id(), mount_point.path().display()));
        fs::remove_dir_all(server.dir()).and_then(|()| symlink(&root, server.dir())).unwrap();
        Self { holder, root, _mount_point: mount_point }
    }

    fn free(&self) -> usize {
        let disk = rustix::fs::statvfs(&self.root).unwrap();
        (disk.f_bavail * disk.f_frsize) as usize
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.holder.wait();
    }
}

fn node(flags: &[&str]) -> (Server, SmallDisk) {
    let node = Server::new(Program::Node, flags);
    let disk = SmallDisk::under(&node);
    node.start();
    (node, disk)
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

fn key(number: usize) -> String {
    format!("{{key}}{number}")
}

fn set(client: &mut Client, number: usize) -> RedisResult<()> {
    client.try_call(("SET", key(number), noise(MB / VALUES_PER_MB)))
}

fn fill(server: &Server, megabytes: usize) {
    let mut client = server.client();
    (0..megabytes * VALUES_PER_MB).for_each(|number| set(&mut client, number).unwrap());
}

#[track_caller]
fn wait_until_writable(server: &Server) {
    eventually("writes to be taken", || server.probe::<()>(("SET", "{key}after", 1)));
}

#[test]
fn a_log_is_rewritten_before_it_outgrows_its_disk_however_fast_it_grows() {
    let (node, _disk) = node(&[]);
    const KEYS: usize = 10 * VALUES_PER_MB;
    let (mut client, value) = (node.client(), noise(MB / VALUES_PER_MB));
    for number in 0..4 * DISK_SIZE / MB * VALUES_PER_MB {
        client.call::<()>(("SET", key(number % KEYS), &value));
    }
    node.restart();
    assert_eq!(node.client().call::<usize>("DBSIZE"), KEYS);
}

#[test]
fn deleting_keys_brings_a_node_with_a_full_disk_back() {
    let (node, disk) = node(&[]);
    let (mut client, mut transaction) = (node.client(), node.client());
    assert_eq!(["MULTI", "DEL a", "SET a 1"].map(|line| transaction.text(line)), ["OK", "QUEUED", "QUEUED"]);
    fill(&node, 24);
    until("the warning", || client.info("disk_shortfall_bytes") != "0");
    assert!(node.log().contains("too little room for a snapshot"));

    let stored = (24 * VALUES_PER_MB..).find(|&number| set(&mut client, number).is_err()).unwrap();
    let refusal = client.text("SET a 1");
    assert!(refusal.starts_with("MISCONF") && refusal.contains("MB of free disk space"), "{refusal}");
    assert!(transaction.text("EXEC").contains("MISCONF"));
    assert!(disk.free() > 2 * MB);

    node.restart();
    let mut client = node.client();
    assert_eq!(client.info("aof_last_write_status"), "err");
    let kept = 2 * VALUES_PER_MB;
    (kept..stored).for_each(|number| assert!(client.call::<bool>(("DEL", key(number)))));
    wait_until_writable(&node);
    until("the space to come back", || disk.free() > DISK_SIZE / 2);
    node.wait_for("disk_shortfall_bytes", "0");
    node.restart();
    assert_eq!(node.client().call::<usize>("DBSIZE"), kept + 1);
}

#[test]
fn after_a_write_that_did_not_fit_a_deletion_is_acknowledged_only_once_it_is_stored() {
    let (node, _disk) = node(&[]);
    fill(&node, 24);
    assert!(node.client().try_call::<()>(("SET", "huge", noise(20 * MB))).unwrap_err().is_io_error());
    assert_eq!(node.wire().send("DEL {key}0\r\n").until_closed(), "");
    check(&node, "EXISTS {key}1 => 1");

    eventually("a flush", || node.client().try_call::<()>("FLUSHALL"));
    node.restart();
    check(&node, "DBSIZE => 0 \n SET after 1 => OK");
}

#[test]
fn the_first_write_to_a_mended_log_is_acknowledged_only_if_it_fits() {
    let (node, disk) = node(&[]);
    let other = disk.root.join("other");
    fs::write(&other, vec![0; 30 * MB]).unwrap();
    assert!(node.client().try_call::<()>(("SET", "first", noise(12 * MB))).unwrap_err().is_io_error());
    check(&node, "EXISTS other => 0");
    fs::remove_file(other).unwrap();
    node.wait_for("aof_last_write_status", "ok");
    assert!(node.client().try_call::<()>(("SET", "second", noise(DISK_SIZE))).unwrap_err().is_io_error());
}

#[test]
fn a_flush_frees_a_disk_of_which_another_program_has_taken_the_last_byte() {
    let (node, disk) = node(&[]);
    fill(&node, 10);
    let mut other = File::create(disk.root.join("other")).unwrap();
    io::copy(&mut io::repeat(0), &mut other).unwrap_err();
    let mut client = node.client();
    until("the reserve to run low", || set(&mut client, 0).is_err());
    assert!(client.text("SET a 1").starts_with("MISCONF"));
    check(&node, "FLUSHALL => OK");
    wait_until_writable(&node);
    node.restart();
    check(&node, "DBSIZE => 1");
}

#[test]
fn a_snapshot_that_does_not_fit_says_what_it_needs_and_stops_no_write() {
    let (node, _disk) = node(&[]);
    fill(&node, 20);
    let refusal = node.client().text("SAVE");
    assert!(refusal.starts_with("ERR it needs 2"), "{refusal}");
    assert!(node.wire().send("SYNC\r\n").until_closed().contains("-ERR it needs 2"));
    check(&node, "BGREWRITEAOF => Background append only file rewriting started");
    node.wait_for("aof_last_bgrewrite_status", "err");
    assert_eq!(named(&node.dir().join("log"), "tail").len(), 1, "the rewrite has begun to write");
    check(&node, "SET a 1 => OK");

    let stranger = Server::node(&[]);
    check(&node, &format!("REPLICAOF 127.0.0.1 {} => OK", stranger.port()));
    let is_complaint = |line: &str| line.contains("cannot set its keys aside") && line.contains("it needs 2");
    until("the complaint", || node.log().lines().any(is_complaint));
    check(&node, "REPLICAOF NO ONE => OK");

    assert!(node.terminate().success());
    assert!(!node.log().contains("writes are refused"));
    node.start();
    check(&node, "GET a => 1");
}

#[test]
fn without_a_log_a_flush_lets_saves_and_writes_go_on() {
    let (node, _disk) = node(&["--appendonly", "no"]);
    fill(&node, 45);
    assert!(node.client().text("SAVE").starts_with("ERR it needs"));
    assert!(node.client().text("SET a 1").starts_with("MISCONF"));
    check(&node, "FLUSHALL => OK");
    wait_until_writable(&node);
}

#[test]
fn a_replica_whose_disk_is_too_small_follows_and_stores_its_copy_once_that_fits() {
    let primary = Server::node(&[]);
    fill(&primary, 45);
    let (replica, disk) = node(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.wait_for("master_link_status", "up");
    until("the complaint", || replica.log().contains("it needs 45."));
    assert!(disk.free() > DISK_SIZE / 2);

    primary.client().call::<()>(("DEL", (80..45 * VALUES_PER_MB).map(key).collect::<Vec<_>>()));
    replica.wait_for("aof_last_write_status", "ok");
    primary.kill();
    replica.restart();
    check(&replica, "DBSIZE => 80");
}

#[test]
fn a_move_that_would_fill_the_disk_of_its_target_is_given_up() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let source = cluster.primary_of("key");
    let target = cluster.nodes.iter().find(|node| node.address() != source.address()).unwrap();
    target.terminate();
    let _disk = SmallDisk::under(target);
    target.start();
    cluster.wait_until_whole();
    fill(source, 30);

    let outcome = cluster.cli(&format!("reshard --slots {} --to {} --yes", key_slot(b"key"), target.address()));
    assert!(outcome.failure().contains("could not rewrite its log"));
    assert_eq!(source.client().call::<usize>("DBSIZE"), 30 * VALUES_PER_MB);
    assert!(!target.log().contains("writes are refused"));
}

#[test]
fn check_warns_while_the_disk_still_takes_writes() {
    let group = Plan::group(0).sentinels(1).start();
    let node = &group.nodes[0];
    node.terminate();
    let _disk = SmallDisk::under(node);
    node.start();
    wait_until_writable(node);
    fill(node, 24);
    until("the warning", || group.cli("check").stdout.contains(&format!("the disk of {} lacks", node.address())));
}
