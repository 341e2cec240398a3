//! `redis-cli`, `redis-benchmark` and the Prometheus exporter.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};

use picket_protocol::resp::encode_command;
use picket_tests::{Deployment, Outcome, Ports, Program, Server, adopt, eventually, scratch_folder};

use super::{installed, take_turn};

fn tool(name: &str, server: &Server, line: &str) -> Command {
    let mut command = Command::new(Program::Redis.path().with_file_name(name));
    adopt(&mut command).args(["-p", &server.port().to_string()]).args(line.split(' '));
    command
}

/// The tools report most errors in passing, and exit with success all the same.
#[track_caller]
fn cleanly(command: &mut Command) -> String {
    let outcome = Outcome::of(command);
    let complaints = ["ERR", "WARNING", "Error", "error:"];
    assert!(outcome.stderr.is_empty() && !complaints.iter().any(|it| outcome.stdout.contains(it)), "{outcome:#?}");
    outcome.success()
}

#[test]
fn redis_cli_loads_and_examines_a_node() {
    let (node, folder, mut commands) = (Server::node(&[]), scratch_folder(), Vec::new());
    (0..5000).for_each(|number| encode_command(&mut commands, ["SET", &format!("key:{number}"), "value"]));
    (0..300).for_each(|number| encode_command(&mut commands, ["HSET", "large", &number.to_string(), "value"]));
    fs::write(folder.path().join("commands"), commands).unwrap();
    let cli = |line| tool("redis-cli", &node, line);

    let loaded = cleanly(cli("--pipe").stdin(File::open(folder.path().join("commands")).unwrap()));
    assert!(loaded.contains("errors: 0, replies: 5300"), "{loaded}");
    assert_eq!(cleanly(&mut cli("--scan --pattern key:1*")).lines().count(), 1111);
    assert!(cleanly(&mut cli("--bigkeys")).contains(r#"found "large" has 300 fields"#));
    assert!(cleanly(&mut cli("--memkeys")).contains("5000 strings with"));

    let mut watcher = cli("--stat -i 0.05").stdout(Stdio::piped()).spawn().unwrap();
    let row = BufReader::new(watcher.stdout.take().unwrap()).lines().nth(2).unwrap().unwrap();
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
    assert!(row.starts_with("5001 "), "{row}");
}

#[test]
fn redis_benchmark_runs_all_its_default_tests() {
    let (_turn, node) = (take_turn(), Server::node(&[]));
    let results = cleanly(&mut tool("redis-benchmark", &node, "-n 2000 --csv"));
    assert!(["PING_INLINE", "ZPOPMIN", "LRANGE_600", "XADD"].iter().all(|test| results.contains(test)), "{results}");
}

#[test]
fn the_tools_work_on_a_cluster() {
    let (_turn, cluster) = (take_turn(), Deployment::cluster(3, 1));
    let node = &cluster.nodes[0];
    assert_eq!(cleanly(&mut tool("redis-cli", node, "-c SET {a} value")), "OK\n");
    let check = cleanly(&mut tool("redis-cli", node, &format!("--cluster check {}", node.address())));
    assert!(check.contains("All nodes agree") && check.contains("All 16384 slots covered"), "{check}");
    assert!(cleanly(&mut tool("redis-benchmark", node, "--cluster -t set,get -n 5000 -r 1000 --csv")).contains("GET"));

    let metrics = scrape(node);
    for sample in
        ["redis_up 1", "redis_cluster_slots_ok 16384", "redis_connected_slaves 1", "redis_db_keys{db=\"db0\"}"]
    {
        assert!(metrics.contains(&format!("\n{sample}")), "no {sample} in {metrics}");
    }
    for name in
        ["commands_total{cmd=\"set\"}", "memory_used_bytes", "connected_slave_offset_bytes", "config_maxclients"]
    {
        assert!(metrics.contains(&format!("\nredis_{name}")), "no {name} in {metrics}");
    }
}

#[test]
fn the_exporter_reads_a_sentinel() {
    let (_turn, group) = (take_turn(), Deployment::group(1));
    let metrics = scrape(&group.sentinels[0]);
    let sample = |name: &str| metrics.lines().find(|line| line.starts_with(name))?.rsplit(' ').next();
    let samples = ["redis_up", "redis_sentinel_master_ok_sentinels", "redis_sentinel_master_ok_slaves"].map(sample);
    assert_eq!(samples, [Some("1"), Some("3"), Some("1")], "{metrics}");
}

/// What the exporter makes of a server. It must log no error, except that sentinels lack LATENCY, as Redis's do.
fn scrape(server: &Server) -> String {
    let (port, mut command) = (Ports::reserve(1), Command::new(installed("exporter")));
    command.arg(format!("--redis.addr=redis://{}", server.address())).stderr(Stdio::piped());
    let mut exporter =
        adopt(&mut command).arg(format!("--web.listen-address=127.0.0.1:{}", port.first())).spawn().unwrap();
    let mut socket = eventually("the exporter", || TcpStream::connect((Ipv4Addr::LOCALHOST, port.first())));
    let mut metrics = String::new();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| socket.read_to_string(&mut metrics)).unwrap();
    exporter.kill().unwrap();
    let log = String::from_utf8(exporter.wait_with_output().unwrap().stderr).unwrap();
    let is_excused = |line: &str| line.contains("'LATENCY'") && server.reports("redis_mode", "sentinel");
    assert!(log.lines().all(|line| !line.contains("level=error") || is_excused(line)), "{log}");
    metrics
}
