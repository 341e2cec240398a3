//! A node's life, from claiming its port to its exit.

pub mod daemon;
mod defragmentation;
mod metrics;

use std::io;
use std::sync::Arc;

use picket_runtime::logging::Logging;
use picket_runtime::startup::{self, FolderLock, StartError};
use tokio::net::TcpListener;
use tokio::runtime::Builder;

use crate::config::{Config, Settings};
use crate::log::folder::LogError;
use crate::node::{LoadError, Node, shutdown};
use crate::persistence::import::ImportError;
use crate::repair::salvage;
use crate::shard::{Runtimes, memory_limit, users};
use crate::system::memory;
use crate::{commands, connection};

/// A poll for events also ends the wait of connections that share a write of the log, so ready ones should run first.
const TURNS_BETWEEN_POLLS: u32 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{cause}\n{advice}")]
    Unloadable { cause: LogError, advice: String },
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Tls(#[from] picket_runtime::net::TlsError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Returns once the node has been shut down.
pub fn run(config: Config) -> Result<(), ServerError> {
    let settings = config.get();
    let runtime = |name, threads| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name(name).event_interval(TURNS_BETWEEN_POLLS).enable_all().build()
    };
    let acceptor = runtime("accept", 1)?;
    let control = runtime("control", 1)?;
    let workers = runtime("worker", settings.worker_count())?;
    let _context = control.enter();

    settings.for_tls().install()?;
    let listeners = acceptor.block_on(async { listen(&settings, settings.port) })?;
    let monitors = if settings.metrics_port == 0 { Vec::new() } else { listen(&settings, settings.metrics_port)? };
    let _folder = FolderLock::acquire(&settings.dir)?;
    let logging = Logging::start(settings.loglevel, settings.log_format, settings.logfile.as_deref())?;
    config.log_surprises();
    memory::tune_allocator(!settings.disable_thp);

    let runtimes = Runtimes { control: control.handle().clone(), workers: workers.handle().clone() };
    let node = Node::open(config, commands::FAMILIES, runtimes)?;
    users::load(&node.shard)?;
    memory_limit::watch(&node.shard)?;
    control.spawn(shutdown::on_signals(node.clone())?);
    control.spawn(follow_log_level(node.clone(), logging));
    let started = node.start(|| {
        for listener in listeners {
            acceptor.spawn(connection::accept(node.connections.clone(), listener));
        }
        for listener in monitors {
            control.spawn(picket_runtime::metrics::serve(listener, node.clone()));
        }
    });
    started.map_err(|error| match error {
        LoadError::Log(cause) => ServerError::Unloadable { advice: salvage::advice(&node.shard, &cause), cause },
        LoadError::Import(error) => error.into(),
        LoadError::System(error) => error.into(),
    })?;
    defragmentation::start(&node.shard)?;
    tracing::info!("Picket {} is ready to accept connections on port {}", env!("CARGO_PKG_VERSION"), settings.port);
    let _presence = daemon::notify_ready(&settings);

    shutdown::wait(&node);
    // Freeing the data key by key would only delay the exit.
    std::mem::forget((node, workers, acceptor));
    drop(_context);
    control.shutdown_background();
    Ok(())
}

fn listen(settings: &Settings, port: u16) -> Result<Vec<TcpListener>, StartError> {
    let mut listeners = Vec::new();
    for address in &settings.bind {
        match startup::listen((address.ip, port).into()) {
            Ok(listener) => listeners.push(listener),
            Err(StartError::Listen { .. }) if address.optional => {}
            Err(error) => return Err(error),
        }
    }
    Ok(listeners)
}

async fn follow_log_level(node: Arc<Node>, logging: Logging) {
    let mut settings = node.shard.config.subscribe();
    while settings.changed().await.is_ok() {
        logging.set_level(settings.borrow().loglevel);
    }
}
