//! Local clusters: `local up`, `add`, `restart` and `down`.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use picket_runtime::startup::FolderLock;
use picket_tests::{Client, Load, Outcome, Ports, Program, TIMEOUT, eventually, run_at_exit, scratch_folder, until};
use redis::cluster::ClusterClient;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::assert_refused;

/// A folder and ports for a cluster, which is stopped when the test ends.
struct Local {
    folder: TempDir,
    /// The sentinels', the gateway's, the nodes', and one to spare.
    ports: Ports,
}

impl Local {
    fn new() -> Self {
        let _beside_the_cli = (Program::Node.path(), Program::Sentinel.path(), Program::Gateway.path());
        let local = Self { folder: scratch_folder(), ports: Ports::reserve(10) };
        let (cli, folder) = (Program::Cli.path().to_str().unwrap(), local.folder.path().to_str().unwrap());
        run_at_exit(&[cli, "local", "down", "--dir", folder]);
        local
    }

    fn cli(&self, line: &str) -> Outcome {
        Outcome::of(Program::Cli.command().args(line.split_whitespace()).env("PICKET_LOCAL_DIR", self.folder.path()))
    }

    fn up(&self, options: &str) -> Outcome {
        self.cli(&format!("local up --sentinel-port {} --port {} {options}", self.ports.first(), self.node(0).port()))
    }

    fn node(&self, at: u16) -> SocketAddr {
        ([127, 0, 0, 1], self.ports.first() + 4 + at).into()
    }

    fn gateway(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.ports.first() + 3).into()
    }

    fn client(&self, at: u16) -> Client {
        Client::connect(self.node(at), TIMEOUT).unwrap()
    }

    fn pid_file(&self, at: u16) -> PathBuf {
        self.folder.path().join(format!("node-{}/pid", self.node(at).port()))
    }

    fn kill(&self, at: u16) {
        kill_process(Pid::from_raw(self.client(at).info("process_id").parse().unwrap()).unwrap(), Signal::KILL)
            .unwrap();
        until("it to be gone", || fs::File::open(self.pid_file(at)).unwrap().try_lock_shared().is_ok());
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.cli("local down");
    }
}

#[test]
fn a_cluster_comes_up_heals_grows_and_keeps_its_data_over_a_stop() {
    let local = Local::new();
    let hints = format!("Connect: redis://{}\nDirect:  redis-cli -c -p {}", local.gateway(), local.node(0).port());
    assert!(local.up("--shards 2").success().contains(&hints));
    assert_eq!(local.client(0).text("SET {b}key value"), "OK");

    local.kill(0);
    until("the failover", || local.client(2).text("GET {b}key") == "value");
    assert!(local.cli("local up").success().contains("Started 1 process "));
    assert_eq!(local.client(0).info("master_link_status"), "up");
    assert!(local.cli("local up").success().contains("running already"));
    assert_refused(local.cli("local up --shards 3"), &["other options", "--dir"]);

    assert!(local.cli("local add").success().contains(&format!("cluster-cli add-node {}", local.node(4))));
    local.cli(&format!("add-node {} --yes", local.node(4))).success();
    assert!(local.cli("local down").success().contains("Stopped 9 processes"));
    assert_refused(local.cli("local status"), &["is down", "local up"]);
    local.cli("local up").success();
    assert_eq!(local.client(2).text("GET {b}key"), "value");
    assert_eq!(Client::connect(local.gateway(), TIMEOUT).unwrap().text("GET {b}key"), "value");

    // The id of a dead process may be given to any other.
    local.kill(1);
    let mut bystander = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    fs::write(local.pid_file(1), bystander.id().to_string()).unwrap();
    fs::write(local.folder.path().join("notes.txt"), "mine").unwrap();
    assert!(local.cli("local down --wipe").success().contains("Stopped 8 processes"));
    assert!(bystander.wait().unwrap().success());
    assert!(local.folder.path().join("notes.txt").exists() && !local.pid_file(0).exists());
    assert!(!local.folder.path().join("gateway").exists());
}

#[test]
fn only_a_gateway_that_was_asked_for_has_to_start() {
    let local = Local::new();
    let (port, spare) = (local.gateway().port(), local.node(5));
    let _squatter = TcpListener::bind(local.gateway()).unwrap();
    let shape = "--shards 1 --replicas 0";
    assert_refused(local.up(&format!("{shape} --gateway-port {port}")), &["already in use", "--gateway-port"]);
    assert_refused(local.up(&format!("{shape} --gateway-port {}", local.node(0).port())), &["--gateway-port"]);
    let text = local.up(shape).success();
    assert!(text.contains(&format!("without a gateway: port {port} is")) && !text.contains("redis://"), "{text}");

    // So it is in a folder from before there were gateways.
    let file = local.folder.path().join("layout.json");
    let mut layout: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    layout.as_object_mut().unwrap().remove("gateway_port").unwrap();
    fs::write(file, layout.to_string()).unwrap();
    assert!(!local.cli("local status").success().contains("ateway"));

    assert!(local.cli(&format!("local up --gateway-port {}", spare.port())).success().contains("Started 1 process "));
    assert_eq!(Client::connect(spare, TIMEOUT).unwrap().text("SET key value"), "OK");
    until("it to be listed", || local.cli("local status").success().contains(&format!("Gateway:   {spare}")));
    assert_refused(local.cli(&format!("local up --gateway-port {port}")), &["is running", "local down"]);

    let pid_file = local.folder.path().join("gateway/pid");
    let pid = fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    until("it to be missed", || local.cli("local status").success().contains("which is not running"));
    until("its port to be free", || TcpListener::bind(spare).is_ok());
    assert!(local.cli("local up").success().contains(&format!("redis://{spare}")));
}

#[test]
fn a_start_that_fails_leaves_nothing_behind() {
    let local = Local::new();
    let squatter = TcpListener::bind(local.node(1)).unwrap();
    assert_refused(local.up("--shards 2"), &[&format!("port {} is already in use", local.node(1).port()), "--port"]);
    drop(squatter);
    assert_refused(local.up("--shards 1 --replicas 0 -- --maxmemory plenty"), &["cannot start the node", "maxmemory"]);
    assert_refused(local.up("--name it's --replicas 0"), &["a group's name"]);
    let theirs = local.pid_file(0).with_file_name("");
    fs::create_dir(&theirs).unwrap();
    assert_refused(local.up("--shards 2"), &["is in the way", "--dir"]);
    fs::remove_dir(theirs).unwrap();
    assert!(local.up("--name cache").success().contains("for cache"));
}

#[test]
fn nothing_is_deleted_or_signalled_that_local_did_not_start() {
    let local = Local::new();
    local.up("--name cache --replicas 0 -- --appendonly no --save=").success();
    let theirs = local.pid_file(1).with_file_name("");
    fs::create_dir(&theirs).unwrap();
    assert_refused(local.cli("local add"), &["is in the way"]);

    assert_eq!(local.client(0).text("SET precious data"), "OK");
    assert_refused(local.cli("local restart"), &["would lose its keys"]);
    assert_eq!(local.client(0).text("GET precious"), "data");

    // What a node that was started by hand in that folder would hold.
    local.kill(0);
    let folder = local.pid_file(0).with_file_name("");
    let lock = eventually("the folder to be free", || FolderLock::acquire(&folder));
    assert_refused(local.cli("local down --wipe"), &["was not started by `local up`"]);
    assert!(local.pid_file(0).exists());
    drop(lock);
    local.cli("local down --wipe").success();
    assert!(theirs.exists() && !folder.exists());
}

#[test]
fn a_login_of_the_clusters_own_is_not_made_the_password_of_restarted_processes() {
    let local = Local::new();
    local.up("--name cache --replicas 0").success();
    local.cli("acl set default >first").success();
    local.cli("local restart --password first").success();
    assert_eq!(Client::connect(([127, 0, 0, 1], local.ports.first()).into(), TIMEOUT).unwrap().text("PING"), "PONG");
    local.cli("--password first acl set default <first >second").success();
    assert_eq!(local.client(0).text("AUTH second"), "OK");
}

#[test]
fn no_process_joins_without_the_password_that_the_others_run_with() {
    let local = Local::new();
    local.up("--name cache --replicas 0 --password sesame").success();
    assert_refused(local.cli("local add"), &["runs with a password", "--password"]);
    local.cli("local add --password sesame").success();
    assert!(local.client(1).text("PING").starts_with("NOAUTH"));
    let mut client = Client::connect(local.gateway(), TIMEOUT).unwrap();
    assert!(client.text("SET key value").starts_with("NOAUTH"));
    assert_eq!(["AUTH sesame", "SET key value"].map(|line| client.text(line)), ["OK", "OK"]);
}

#[test]
fn a_rolling_restart_under_load_loses_nothing() {
    let local = Local::new();
    local.up("--shards 2").success();
    let runs = || (0..4).map(|at| local.client(at).info("run_id")).collect::<Vec<_>>();
    let seeds = (0..4).map(|at| format!("redis://{}", local.node(at)));
    let client =
        ClusterClient::builder(seeds).min_retry_wait(5).max_retry_wait(50).connection_timeout(Duration::from_secs(1));
    let (client, mut connection, before) = (client.build().unwrap(), None, runs());
    let load = Load::start(0, move |count: &mut u64| {
        *count += 1;
        for key in ["{a}", "{b}"] {
            // A connection to a node that has restarted is dead, but what was sent on it has not been applied.
            let value: u64 = eventually("a reply", || {
                let mut open = connection.take().map_or_else(|| client.get_connection(), Ok)?;
                redis::cmd("INCR").arg(key).query(&mut open).inspect(|_| connection = Some(open))
            });
            assert_eq!(value, *count);
        }
        true
    });
    load.advance(10);
    assert!(local.cli("local restart").success().contains("Restarted the gateway"));
    assert_eq!(Client::connect(local.gateway(), TIMEOUT).unwrap().text("EXISTS {a} {b}"), "2");
    load.advance(10);
    load.stop();
    assert!(runs().iter().zip(before).all(|(now, before)| *now != before));
    assert_eq!([0, 1].map(|at| local.client(at).info("role")), ["master", "master"]);
}
