//! Measures Picket beside Redis and Valkey, and prints Markdown tables. `scripts/bench.sh` runs it.

mod chart;
mod claims;
mod connection;
mod footprint;
mod gateway;
mod growth;
mod hit_rate;
mod large;
mod load;
mod memory;
mod rows;
mod speed;
mod subject;
mod tails;
mod template;
mod threads;

use std::{env, io};

const USAGE: &str = "usage: scripts/bench.sh speed|claims|gateway|memory|tails|large|growth|hit-rate|threads|footprint [start of a row's name]...";

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let mut arguments = env::args().skip(1);
    let mode = arguments.next().unwrap_or_default();
    let names = arguments.collect::<Vec<_>>();
    let rows = |table| rows::chosen(table, &names);
    picket_runtime::startup::make_room_for_clients(2000);
    match &*mode {
        "speed" => speed::run(rows(include_str!("rows/speed.txt"))).await,
        "claims" => claims::run(rows(include_str!("rows/claims.txt"))).await,
        "gateway" => gateway::run(rows(include_str!("rows/gateway.txt"))).await,
        "memory" => memory::run(rows(include_str!("rows/memory.txt"))).await,
        "tails" => tails::run(rows(include_str!("rows/tails.txt"))).await,
        "large" => large::run(rows(include_str!("rows/large.txt"))).await,
        "growth" => {
            growth::sizes(rows(include_str!("rows/sizes.txt"))).await?;
            growth::shrinking(rows(include_str!("rows/shrinking.txt"))).await
        }
        "hit-rate" => hit_rate::run(rows(include_str!("rows/policies.txt"))).await,
        "threads" => threads::run(rows(include_str!("rows/threads.txt"))).await,
        "footprint" => footprint::run().await,
        _ => Err(io::Error::other(USAGE)),
    }
}
