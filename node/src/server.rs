//! A node's life, from claiming its port to its exit.

use std::io;
use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::sync::Arc;

use picket_runtime::logging::Logging;
use picket_runtime::startup::{self, FolderLock, StartError};
use tokio::net::TcpListener;
use tokio::runtime::Builder;

use crate::cluster::{self, Cluster};
use crate::config::{Config, Settings};
use crate::import::{self, ImportError};
use crate::log::folder::{Folder, LogError};
use crate::log::{keeper, recovery};
use crate::node::Node;
use crate::snapshot::saves;
use crate::{connection, daemon, durable, memory, replication, salvage, shutdown, upkeep};

const MOST_DEFAULT_WORKERS: usize = 8;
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
    let (door, control) = (runtime("accept", 1)?, runtime("control", 1)?);
    let workers = runtime("worker", worker_count(&settings))?;
    let _context = control.enter();

    settings.for_tls().install()?;
    let listeners = door.block_on(async { listen(&settings, settings.port) })?;
    let monitors = if settings.metrics_port == 0 { Vec::new() } else { listen(&settings, settings.metrics_port)? };
    let _folder = FolderLock::acquire(&settings.dir)?;
    let logging = Logging::start(settings.loglevel, settings.log_format, settings.logfile.as_deref())?;
    config.log_surprises();
    memory::tune_allocator(&settings);
    durable::remove_drafts(&settings.dir);
    durable::remove_drafts(Folder::within(&settings.dir).path());

    let node = Node::new(config, Cluster::open(&settings)?, control.handle().clone(), workers.handle().clone());
    crate::users::load(&node)?;
    memory::system_limit::watch(&node)?;
    control.spawn(shutdown::on_signals(node.clone())?);
    control.spawn(follow_log_level(node.clone(), logging));
    control.spawn(crate::health::watch(node.clone()));
    cluster::prepare(&node);
    // A load that fails must not end it: clients are served until the process is gone.
    let loading = ManuallyDrop::new(node.conditions.begin_loading());
    for listener in listeners {
        door.spawn(connection::accept(node.clone(), listener));
    }
    for listener in monitors {
        control.spawn(picket_runtime::metrics::serve(listener, node.clone()));
    }
    workers.spawn(upkeep::run(node.clone()));
    if settings.cluster_enabled {
        workers.spawn(crate::broadcast::run(node.clone()));
    }
    load(&node)?;
    control.block_on(replication::start(&node));
    drop(ManuallyDrop::into_inner(loading));
    keeper::start(&node)?;
    crate::compaction::start(&node)?;
    cluster::start(&node);
    workers.spawn(saves::follow_rules(node.clone()));
    tracing::info!("Picket {} is ready to accept connections on port {}", env!("CARGO_PKG_VERSION"), settings.port);
    let _presence = daemon::announce(&settings);

    shutdown::wait(&node);
    // Freeing the data key by key would only delay the exit.
    std::mem::forget((node, workers, door));
    drop(_context);
    control.shutdown_background();
    Ok(())
}

/// Loads the data. With `appendonly`, the log holds it afterwards.
fn load(node: &Node) -> Result<(), ServerError> {
    if node.cluster.is_watched() {
        node.log.share();
    }
    let (mut files, keeps_log) = (node.store.files(), node.config.get().appendonly);
    let with_advice = |cause| ServerError::Unloadable { advice: salvage::advice(node, &cause), cause };
    let is_from_log = import::prefers_log(node) && recovery::load(node, &mut files, keeps_log).map_err(with_advice)?;
    if is_from_log {
        import::pass_over_dump(node);
    } else {
        import::load_files(node)?;
        import::pass_over_log(node, &mut files);
    }
    if let Err(error) = files.tidy() {
        tracing::warn!("cannot clear away the files that the log's manifest does not name: {error}");
    }
    if !keeps_log {
        node.store.abandon();
        node.with_engine(|_| node.log.stop_recording());
    } else if !is_from_log {
        keeper::rewrite(node, &mut files).unwrap_or_else(|error| node.log.writer.fail(&error));
    }
    import::provenance::recall(node, is_from_log);
    Ok(())
}

pub fn worker_count(settings: &Settings) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
    NonZero::new(settings.io_threads).map_or_else(|| (cores() / 2).clamp(1, MOST_DEFAULT_WORKERS), NonZero::get)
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
    let mut settings = node.config.subscribe();
    while settings.changed().await.is_ok() {
        logging.set_level(settings.borrow().loglevel);
    }
}
