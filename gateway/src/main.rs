//! `picket-gateway`: one address at which a cluster, or a sentinel group, looks like a single Redis that never goes down.
//!
//! It has no disk, no secret and one thread. Its layers each import only from those before them:
//!
//! - `routing` decides where requests go and when they are sent again. It does no I/O, and the simulation runs it too.
//! - `shards` talks to sentinels and nodes.
//! - `client` serves one client.
//! - `server` is the process.

mod client;
mod routing;
mod server;
mod settings;
mod shards;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    match server::run(settings::Settings::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("picket-gateway: {error}");
            ExitCode::FAILURE
        }
    }
}
