//! What connections cost a node, what ill-behaved ones do to others, and what a cluster costs at rest.

use std::time::{Duration, Instant};
use std::{fs, io};

use futures_util::future::try_join_all;
use picket_protocol::resp::Client;
use picket_tests::{Deployment, Load, Plan, Program, Server};
use tokio::time::sleep;

use crate::rows::number;
use crate::subject::{SETTLING, Subject, pinned_to};

const IDLE_CONNECTIONS: usize = 10_000;
const RECONNECTING: usize = 5000;
const STORMS: usize = 3;
const REST: Duration = Duration::from_secs(30);

pub async fn run() -> io::Result<()> {
    println!("| Footprint | Picket |\n|---|---|");
    idle_connections().await?;
    client_that_never_reads()?;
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

fn client_that_never_reads() -> io::Result<()> {
    let node = Subject::start(Program::Node, "");
    let (mut deaf, mut publisher, mut bystander) =
        (node.server().wire(), node.server().client(), node.server().client());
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
    let left = (node.figure("used_memory") - before) / 1e6;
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
    let (primary, earlier, mut slowest) = (cluster.primary(), decisions().len(), Duration::ZERO);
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
    let (host, port) = (node.address().ip().to_string(), node.port());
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
