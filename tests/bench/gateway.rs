//! What a command costs the gateway, beside twemproxy. Each is before three primaries, and shares their core.

use std::time::Duration;
use std::{fs, io};

use picket_tests::{Plan, Ports, Program, Server, until};

use crate::load::{Load, median_of_rounds};
use crate::rows::{Row, print_heading};
use crate::subject::{Subject, UNLOGGED, pinned_to};

const SHARDS: usize = 3;
const FILL: &str = "1000000 SET key:<i:1000000> <v:32>";

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Thousands a CPU second", "Connections", "Depth", "Gateway", "twemproxy", "Ratio"]);
    let plan = Plan::cluster(SHARDS, 0).sentinels(1).hosts(vec![pinned_to("0"); 1 + SHARDS]);
    let cluster = plan.node_flags(&UNLOGGED).start();
    let lone_nodes = [(); SHARDS].map(|()| Subject::start(Program::Node, ""));
    let stats_port = Ports::reserve(1);
    let proxies = [cluster.gateway_on(pinned_to("0"), &[]), twemproxy(&lone_nodes, &stats_port)?].map(Subject::of);
    for proxy in &proxies {
        proxy.fill(FILL).await?;
    }
    for row in rows {
        let load = Load { time: Duration::from_secs(1), ..Load::round(row.number(1), row.number(2)) };
        let [gateway, twemproxy] =
            median_of_rounds(&proxies, async |proxy| efficiency(proxy, &load, row.text(3)).await).await?;
        let Load { connections, depth, .. } = load;
        let ratio = gateway / twemproxy;
        println!("| {} | {connections} | {depth} | {gateway:.0} | {twemproxy:.0} | {ratio:.2} |", row.name());
    }
    Ok(())
}

/// Thousands of commands for each second of the proxy's own processor time.
async fn efficiency(proxy: &Subject, load: &Load, command: &str) -> io::Result<f64> {
    let cpu_before = proxy.cpu_time()?;
    let requests = load.count(proxy, command).await?.0;
    Ok(requests as f64 / 1000.0 / (proxy.cpu_time()? - cpu_before).as_secs_f64())
}

fn twemproxy(nodes: &[Subject], stats_port: &Ports) -> io::Result<Server> {
    let proxy = Server::on(pinned_to("0"), Program::Twemproxy, &[]);
    let servers: Vec<_> = nodes.iter().map(|node| format!("  - {}:1\n", node.server().address())).collect();
    let pool = format!("pool:\n  listen: {}\n  redis: true\n  distribution: modula\n", proxy.address());
    let path = proxy.dir().join("twemproxy.yml");
    fs::write(&path, format!("{pool}  servers:\n{}", servers.concat()))?;
    let stats_port = stats_port.first().to_string();
    proxy.add_flags(&[
        "--conf-file",
        &path.to_string_lossy(),
        "--stats-addr",
        "127.0.0.1",
        "--stats-port",
        &stats_port,
    ]);
    proxy.spawn();
    // It does not know INFO, by which the other servers are found ready.
    until("twemproxy to be ready", || proxy.probe::<bool>(("EXISTS", "key")).is_ok());
    Ok(proxy)
}
