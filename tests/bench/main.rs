//! Measures Picket beside Redis and Valkey, and prints Markdown tables. `scripts/bench.sh` runs it.

mod load;
mod template;

use std::time::Duration;
use std::{env, fs, io};

use picket_tests::{Host, Program, Server};

use load::Load;
use template::Template;

const SYSTEMS: [Program; 3] = [Program::Node, Program::Redis, Program::Valkey];
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(500);
/// Allocators return freed pages a little later.
const SETTLING: Duration = Duration::from_secs(2);

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    picket_protocol::startup::make_room_for_clients(2000);
    match arguments.split_first() {
        Some((what, names)) if what == "speed" => speed(rows(include_str!("speed.txt"), names)).await,
        Some((what, names)) if what == "memory" => memory(rows(include_str!("memory.txt"), names)).await,
        _ => Err(io::Error::other("usage: scripts/bench.sh speed|memory [start of a row's name]...")),
    }
}

fn rows(table: &'static str, names: &[String]) -> Vec<Vec<&'static str>> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let chosen = lines.filter(|line| names.is_empty() || names.iter().any(|name| line.starts_with(name)));
    chosen.map(|line| line.split('|').map(str::trim).collect()).collect()
}

async fn speed(rows: Vec<Vec<&str>>) -> io::Result<()> {
    println!("| Thousands a second | Depth | Picket | Redis | Valkey | Ratio |\n|---|--:|--:|--:|--:|--:|");
    let mut deep_ratios = Vec::new();
    for row in rows {
        let settings = row.get(5).copied().unwrap_or_default();
        let subscribers = settings.strip_prefix("subscribers ").map_or(0, number);
        let load =
            Load { connections: number(row[1]), depth: number(row[2]), requests: usize::MAX, time: ROUND, subscribers };
        let servers = SYSTEMS.map(|program| start(program, if subscribers == 0 { settings } else { "" }));
        for server in &servers {
            fill(server, row[3]).await?;
        }
        let mut rounds = [[0.0; ROUNDS]; 3];
        for round in 0..ROUNDS {
            for (server, rates) in servers.iter().zip(&mut rounds) {
                rates[round] = load.run(server.address(), Template::new(row[4])).await? / 1000.0;
            }
        }
        let [picket, redis, valkey] = rounds.map(median);
        let (ratio, places) = (picket / redis.max(valkey), usize::from(picket < 100.0));
        println!(
            "| {} | {} | {picket:.places$} | {redis:.places$} | {valkey:.places$} | {ratio:.2} |",
            row[0], load.depth
        );
        deep_ratios.extend((load.depth >= 32).then_some(ratio.ln()));
    }
    if !deep_ratios.is_empty() {
        let mean = (deep_ratios.iter().sum::<f64>() / deep_ratios.len() as f64).exp();
        println!("\nThe geometric mean of the {} rows of depth 32 or more is {mean:.2}.", deep_ratios.len());
    }
    Ok(())
}

async fn memory(rows: Vec<Vec<&str>>) -> io::Result<()> {
    println!("| Bytes of overhead an item | Picket | Redis | Valkey | Ratio |\n|---|--:|--:|--:|--:|");
    for row in rows {
        let mut overheads = [0.0; 3];
        for (program, overhead) in SYSTEMS.into_iter().zip(&mut overheads) {
            let server = start(program, "");
            let before = resident_bytes(&server)?;
            let items = fill(&server, row[2]).await?;
            tokio::time::sleep(SETTLING).await;
            *overhead = (resident_bytes(&server)? - before) as f64 / items as f64 - number(row[1]) as f64;
        }
        let [picket, redis, valkey] = overheads;
        println!("| {} | {picket:.1} | {redis:.1} | {valkey:.1} | {:.2} |", row[0], picket / redis.min(valkey));
    }
    Ok(())
}

/// On the first core. `settings` are pairs such as `maxmemory 1gb`, joined by commas.
fn start(program: Program, settings: &str) -> Server {
    let host = Host { wrapper: ["taskset", "-c", "0"].map(String::from).into(), ..Host::default() };
    let server = Server::on(host, program, &["--save", "", "--appendonly", "no", "--auto-aof-rewrite-percentage", "0"]);
    for (name, value) in settings.split(", ").filter_map(|setting| setting.split_once(' ')) {
        server.add_flags(&[&format!("--{name}"), value]);
    }
    server.start();
    server
}

/// Returns the number of requests.
async fn fill(server: &Server, fill: &str) -> io::Result<usize> {
    let Some((count, command)) = fill.split_once(' ') else { return Ok(0) };
    let load = Load { connections: 8, depth: 32, requests: number(count), time: Duration::MAX, subscribers: 0 };
    load.run(server.address(), Template::new(command)).await.map(|_| load.requests)
}

fn resident_bytes(server: &Server) -> io::Result<usize> {
    let totals = fs::read_to_string(format!("/proc/{}/smaps_rollup", server.pid()))?;
    let kilobytes = totals.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    Ok(1024 * number(kilobytes.ok_or(io::ErrorKind::InvalidData)?.trim()))
}

fn median(mut values: [f64; ROUNDS]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[ROUNDS / 2]
}

fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}
