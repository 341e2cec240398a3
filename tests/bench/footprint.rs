//! What connections cost a node, what ill-behaved ones do to others, whether freed memory stays free, and what a cluster
//! costs at rest.

use std::time::{Duration, Instant};
use std::{fs, io};

use futures_util::future::try_join_all;
use picket_runtime::client::Client;
use picket_tests::{Deployment, Load, Plan, Program, Server};
use tokio::time::sleep;

use crate::rows::number;
use crate::subject::{SETTLING, Subject, pinned_to};

const IDLE_CONNECTIONS: usize = 10_000;
const POOLED_CONNECTIONS: usize = 900;
const RECONNECTING: usize = 5000;
const STORMS: usize = 3;
const REST: Duration = Duration::from_secs(30);
/// By default `khugepaged` can refill 16 MB in ten seconds, so a few seconds would not show it.
const LONG_SETTLING: Duration = Duration::from_secs(120);
const MEGABYTE: f64 = 1e6;

pub async fn run() -> io::Result<()> {
    println!("| Footprint | Picket |\n|---|---|");
    idle_connections().await?;
    pool_after_large_values().await?;
    client_that_never_reads()?;
    one_large_value().await?;
    freed_memory().await?;
    // On the first core, like every other subject.
    let cluster = Plan::cluster(3, 1).hosts(vec![pinned_to("0"); 9]).start();
    cluster_at_rest(&cluster).await?;
    reconnection_storms(&cluster).await
}

async fn idle_connections() -> io::Result<()> {
    let node = Subject::start(Program::Node, &format!("maxclients {}", 2 * IDLE_CONNECTIONS));
    let before = node.resident_bytes()?;
    let _idle = connect_at_once(node.server(), IDLE_CONNECTIONS).await?;
    sleep(SETTLING).await;
    let each = (node.resident_bytes()? - before) / IDLE_CONNECTIONS as f64 / 1024.0;
    println!("| {IDLE_CONNECTIONS} idle connections | {each:.1} KB each |");
    Ok(())
}

async fn pool_after_large_values() -> io::Result<()> {
    let node = Subject::start(Program::Node, "");
    let (before, value) = (node.resident_bytes()?, vec![b'x'; 100_000]);
    let mut pool: Vec<_> = (0..POOLED_CONNECTIONS).map(|_| node.server().client()).collect();
    for client in &mut pool {
        client.call::<()>(("SET", "page", &value));
        client.call::<()>(("GET", "page"));
    }
    sleep(2 * SETTLING).await;
    let each = (node.resident_bytes()? - before) / POOLED_CONNECTIONS as f64 / 1024.0;
    println!("| {POOLED_CONNECTIONS} idle connections that have written and read 100 KB | {each:.1} KB each |");
    Ok(())
}

async fn one_large_value() -> io::Result<()> {
    let node = Subject::start(Program::Node, "appendonly yes");
    node.server().client().call::<()>(("SET", "big", vec![b'x'; 100_000_000]));
    sleep(SETTLING).await;
    let peak = node.server().status_bytes("VmHWM") as f64 / MEGABYTE;
    let after = node.resident_bytes()? / MEGABYTE;
    println!("| One logged `SET` of 100 MB | {peak:.0} MB at the peak, {after:.0} MB afterwards |");
    Ok(())
}

async fn freed_memory() -> io::Result<()> {
    const FILL: &str = "for i = 1, 40000 do redis.call('SETRANGE', i, 20000, 'x') \
        for j = 1, 5 do redis.call('SETRANGE', i .. '-' .. j, 100, 'y') end end";
    let node = Subject::start(Program::Node, "");
    let mut client = node.server().client();
    client.call::<()>(("EVAL", FILL, 0));
    let full = node.resident_bytes()? / MEGABYTE;
    client.call::<()>(("EVAL", "for i = 1, 40000 do redis.call('DEL', i) end", 0));
    sleep(LONG_SETTLING).await;
    let settled = node.resident_bytes()? / MEGABYTE;
    let at_most = settled + node.server().refillable_bytes() as f64 / MEGABYTE;
    let outcome = format!("From {full:.0} MB to {settled:.0} MB after two minutes, and at most {at_most:.0} MB ever");
    println!("| Large values deleted from among small ones | {outcome} |");
    Ok(())
}

fn client_that_never_reads() -> io::Result<()> {
    let node = Subject::start(Program::Node, "");
    let mut deaf = node.server().wire();
    let mut publisher = node.server().client();
    let mut bystander = node.server().client();
    deaf.send("SUBSCRIBE news\r\n").reply();
    let pings = Load::start(Duration::ZERO, move |slowest| {
        let began = Instant::now();
        bystander.call::<()>("PING");
        *slowest = began.elapsed().max(*slowest);
        true
    });
    let (message, before) = ([b'x'; 1024], node.figure("used_memory"));
    let heard = std::iter::repeat_with(|| publisher.call::<u8>(("PUBLISH", "news", &message[..])));
    let megabytes = heard.take_while(|&subscribers| subscribers > 0).count() / 1024;
    let slowest = pings.stop();
    std::thread::sleep(SETTLING);
    let left = (node.figure("used_memory") - before) / MEGABYTE;
    let outcome = format!("Cut off after {megabytes} MB, leaving {left:.1} MB; others waited at most {slowest:.1?}");
    println!("| A subscriber that never reads | {outcome} |");
    Ok(())
}

async fn cluster_at_rest(cluster: &Deployment) -> io::Result<()> {
    let used = || cluster.servers().map(processor_time).sum::<io::Result<Duration>>();
    sleep(SETTLING).await;
    let before = used()?;
    sleep(REST).await;
    let percent = 100.0 * (used()? - before).div_duration_f64(REST);
    println!("| An idle cluster of nine processes | {percent:.2}% of a core |");
    Ok(())
}

async fn reconnection_storms(cluster: &Deployment) -> io::Result<()> {
    let decisions = || cluster.cli("events --json --count 1000").json().as_array().cloned().unwrap_or_default();
    let primary = cluster.primary();
    let earlier = decisions().len();
    let mut slowest = Duration::ZERO;
    let mut clients = connect_at_once(primary, RECONNECTING).await?;
    for _ in 0..STORMS {
        let began = Instant::now();
        clients.clear();
        clients = connect_at_once(primary, RECONNECTING).await?;
        slowest = slowest.max(began.elapsed());
    }
    sleep(SETTLING).await;
    let decisions = decisions().split_off(earlier);
    let failovers = decisions.iter().filter(|decision| decision["kind"] == "failover").count();
    let others = decisions.len() - failovers;
    let outcome = format!("All served within {slowest:.2?}; {failovers} failovers, {others} other events");
    println!("| {RECONNECTING} clients reconnect at once, {STORMS} times | {outcome} |");
    Ok(())
}

/// Each has had a write answered. The empty key is in a cluster's first slot.
async fn connect_at_once(node: &Server, count: usize) -> io::Result<Vec<Client>> {
    let host = node.address().ip().to_string();
    let port = node.port();
    let connect = async |_| {
        let mut client = Client::connect((&host, port)).await?;
        client.call(&["SET", "", "value"]).await.map_err(io::Error::other)?;
        Ok(client)
    };
    try_join_all((0..count).map(connect)).await
}

/// Threads that have ended count too, so the scheduler's finer figures for each thread will not do.
fn processor_time(server: &Server) -> io::Result<Duration> {
    let status = fs::read_to_string(format!("/proc/{}/stat", server.pid()))?;
    let after_name = status.rsplit(')').next().unwrap_or_default();
    let ticks: usize = after_name.split(' ').skip(12).take(2).map(number).sum();
    Ok(Duration::from_secs(ticks as u64) / rustix::param::clock_ticks_per_second() as u32)
}
