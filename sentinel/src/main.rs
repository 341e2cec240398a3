//! `picket-sentinel`: one of the Raft group that watches Picket's nodes and decides their roles.
//!
//! The decisions are in `picket-rules`, which does no I/O. This program gives them a log, a network and a clock, and
//! speaks Redis's Sentinel protocol to clients. It all runs on one thread, beside one that writes to the disk.

mod admin;
mod cancellation;
mod driver;
mod elections;
mod enrolment;
mod events;
mod fitness;
mod forgotten;
mod gateways;
mod membership;
mod metrics;
mod nodes;
mod notice;
mod peers;
mod policy;
mod raft;
mod raft_types;
mod reversion;
mod sentinel;
mod server;
mod settings;
mod store;

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use picket_protocol::topology::Address;
use picket_rules::Policy;
use picket_runtime::startup::{self, FolderLock, StartError};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinError, JoinSet};

use crate::sentinel::Sentinel;
use crate::settings::Settings;
use crate::store::{OpenError, Store};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("--{0}")]
    Setting(String),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Tls(#[from] picket_runtime::net::TlsError),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("Raft has stopped: {0}; check the disk that holds --dir, then start the sentinel again")]
    Raft(String),
    #[error(
        "--dir holds a copy of the folder of the sentinel that runs at {0}, and the two would vote as one; start this one \
         with an empty --dir"
    )]
    Copy(Address),
}

fn main() -> ExitCode {
    let settings = Settings::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(settings));
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    result.map_or_else(
        |error| {
            eprintln!("picket-sentinel: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(mut settings: Settings) -> Result<(), Error> {
    settings.policy().try_for_each(|(name, value)| Policy::check(name, value)).map_err(Error::Setting)?;
    settings.tls.tls().install()?;
    let address = SocketAddr::new(settings.bind, settings.port);
    let listener = startup::listen(address)?;
    let metrics_address = settings.metrics_port.map(|port| SocketAddr::new(settings.bind, port));
    let metrics_listener = metrics_address.map(startup::listen).transpose()?;
    let _lock = FolderLock::acquire(&settings.dir)?;
    settings.log.start_logging()?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;

    settings.maxclients = startup::make_room_for_clients(settings.maxclients.into()) as u32;
    let store = Store::open(&settings.dir)?;
    let vote_took = store.log.watch_votes();
    let sentinel = Sentinel::new(settings, store).await?;
    tracing::info!(id = sentinel.id, "picket-sentinel {} listens on {address}", env!("CARGO_PKG_VERSION"));

    let asked_to_stop = async {
        tokio::select! {
            _ = terminated.recv() => {}
            _ = interrupted.recv() => {}
            () = sentinel.stop.notified() => {}
        }
        tracing::info!("shutting down");
        sentinel.pass_on_leadership().await;
    };
    let mut duties = JoinSet::new();
    duties.spawn(picket_runtime::server::accept(Arc::clone(&sentinel), listener));
    duties.spawn(reversion::collect_marks(Arc::clone(&sentinel)));
    duties.spawn(elections::pace(Arc::clone(&sentinel), vote_took));
    duties.spawn(driver::drive(Arc::clone(&sentinel)));
    duties.spawn(fitness::assess(Arc::clone(&sentinel)));
    duties.spawn(fitness::probe(Arc::clone(&sentinel)));
    duties.spawn(membership::maintain(Arc::clone(&sentinel)));
    duties.spawn(policy::share(Arc::clone(&sentinel)));
    if let Some(listener) = metrics_listener {
        duties.spawn(picket_runtime::metrics::serve(listener, Arc::clone(&sentinel)));
    }
    tokio::select! {
        () = asked_to_stop => Ok(()),
        cause = raft::stopped(&sentinel.raft) => Err(Error::Raft(cause)),
        address = membership::original(&sentinel) => Err(Error::Copy(address)),
        crash = first_crash(&mut duties) => Err(io::Error::from(crash).into()),
    }
}

async fn first_crash(duties: &mut JoinSet<()>) -> JoinError {
    loop {
        if let Err(crash) = duties.join_next().await.expect("most duties never end") {
            return crash;
        }
    }
}
