//! The process: its ports, its metrics, and its start and end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io};

use picket_runtime::link::{Admission, Guard, Kind, Opening, Refusal};
use picket_runtime::metrics::{self, Monitored, Page};
use picket_runtime::net::{Stream, TlsError};
use picket_runtime::server::{self, Accepted, ClientSettings, Service, Traffic};
use picket_runtime::startup::{self, StartError};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::{self, Gateway};
use crate::settings::Settings;
use crate::shards::discovery::Discovery;

/// As in Redis.
const KEEPALIVE: Duration = Duration::from_secs(300);
const SAMPLE_PERIOD: Duration = Duration::from_millis(200);
const UNUSED_LINKS_CLOSE_AFTER: Duration = Duration::from_secs(30);
const DRAIN_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// All the tasks that are ready should run before the next poll for events, which is a system call.
const TURNS_BETWEEN_POLLS: u32 = 1024;

/// One thread runs it all. So the requests of all clients that are ready together reach a shard in one write.
pub fn run(settings: Settings) -> Result<(), Error> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().event_interval(TURNS_BETWEEN_POLLS).enable_all().build()?;
    let outcome = runtime.block_on(serve(settings));
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn serve(settings: Settings) -> Result<(), Error> {
    settings.tls.tls().install()?;
    let address = SocketAddr::new(settings.bind, settings.port);
    let listener = startup::listen(address)?;
    let metrics_listener =
        settings.metrics_port.map(|port| startup::listen((settings.bind, port).into())).transpose()?;
    settings.log.start_logging()?;
    let path = settings.unixsocket.clone();
    let path_listener = path.as_ref().map(|path| startup::listen_on_path(path, settings.unixsocketperm)).transpose()?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;

    let gateway = Arc::new(Gateway::new(settings));
    discover(&gateway);
    let mut accepting = JoinSet::new();
    accepting.spawn(server::accept(gateway.clone(), listener));
    if let Some(listener) = path_listener {
        accepting.spawn(server::accept_on_path(gateway.clone(), listener));
    }
    if let Some(listener) = metrics_listener {
        tokio::spawn(metrics::serve(listener, gateway.clone()));
    }
    tokio::spawn(every(SAMPLE_PERIOD, gateway.clone(), |gateway| gateway.traffic.sample_rates()));
    tokio::spawn(every(UNUSED_LINKS_CLOSE_AFTER, gateway.clone(), |gateway| gateway.logins.close_unused_links()));
    tracing::info!("picket-gateway {} listens on {address}", env!("CARGO_PKG_VERSION"));

    tokio::select! {
        _ = terminated.recv() => {}
        _ = interrupted.recv() => {}
    }
    accepting.shutdown().await;
    if let Some(path) = path {
        _ = fs::remove_file(path);
    }
    drain(&gateway).await;
    Ok(())
}

fn discover(gateway: &Arc<Gateway>) {
    let reported = gateway.clone();
    let discovery = Discovery {
        directory: gateway.directory.clone(),
        seeds: gateway.settings.sentinels.clone(),
        group: gateway.settings.name.clone(),
        password: gateway.settings.sentinel_password().cloned(),
        report: Box::new(move || reported.report()),
        state: Default::default(),
    };
    discovery.start();
}

async fn every(period: Duration, gateway: Arc<Gateway>, chore: fn(&Gateway)) {
    loop {
        sleep(period).await;
        chore(&gateway);
    }
}

async fn drain(gateway: &Gateway) {
    tracing::info!("shutting down, once {} clients have their replies", gateway.client_count());
    gateway.drain();
    let drained = async {
        while gateway.client_count() > 0 {
            sleep(DRAIN_POLL).await;
        }
    };
    if timeout(gateway.settings.shutdown_timeout, drained).await.is_err() {
        tracing::warn!("{} clients are cut off, since shutdown-timeout is over", gateway.client_count());
    }
    // Each link then ends its session, which the nodes would otherwise keep for minutes.
    gateway.logins.close_unused_links();
    sleep(DRAIN_POLL).await;
}

/// Only a node knows whether the default user has a password, so protected mode applies when a client logs in.
const UNGUARDED: Guard = Guard { secret: None, protected_mode: false, has_password: false, is_restricted: false };

impl Service for Gateway {
    fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    fn guard(&self) -> Guard {
        UNGUARDED
    }

    fn client_settings(&self) -> ClientSettings {
        let maxclients = self.settings.maxclients as usize;
        ClientSettings { maxclients, tcp_keepalive: KEEPALIVE, timeout: Duration::ZERO }
    }

    async fn admit_link(&self, _: Opening<'_>, _: SocketAddr, _: SocketAddr) -> Result<Admission, Refusal> {
        Err(Refusal::Kind)
    }

    fn spawn_link(self: Arc<Self>, kind: Kind, _: Stream) -> io::Result<()> {
        unreachable!("{kind} links are not admitted")
    }

    fn spawn_client(self: Arc<Self>, client: Accepted) -> io::Result<()> {
        tokio::spawn(client::serve(self, client));
        Ok(())
    }
}

impl Monitored for Gateway {
    fn guard(&self) -> Guard {
        UNGUARDED
    }

    /// One shard that is down does not count. It is down for every gateway, and the others must stay in reach.
    fn readiness(&self) -> Result<(), String> {
        if self.is_draining() {
            return Err("it is shutting down".to_owned());
        }
        if self.directory.map().shards.is_empty() {
            Err("no sentinel has named a shard yet".to_owned())
        } else {
            Ok(())
        }
    }

    async fn measure(self: &Arc<Self>) -> Page {
        let totals = self.traffic.totals();
        let counters = &self.directory.counters;
        let mut page = Page::default();
        page.gauge("gateway_clients", "Clients that are connected.").value(self.client_count() as f64);
        page.gauge("gateway_client_memory_bytes", "What their buffers take.")
            .value(self.client_memory.load(Relaxed) as f64);
        let traffic = &self.traffic;
        let closed = [&traffic.evicted, &traffic.input_limit_closes, &traffic.output_limit_closes];
        for (name, help, count) in [
            ("gateway_requests", "Requests of clients.", totals.requests),
            ("gateway_input_bytes", "Bytes from clients.", totals.input_bytes),
            ("gateway_output_bytes", "Bytes to clients.", totals.output_bytes),
            ("gateway_rejected_clients", "Clients over maxclients.", traffic.rejected.load(Relaxed)),
            (
                "gateway_closed_clients",
                "Clients closed for their buffers.",
                closed.iter().map(|it| it.load(Relaxed)).sum(),
            ),
            (
                "gateway_resent_bundles",
                "Runs of requests in flight when a link broke.",
                counters.resent_bundles.load(Relaxed),
            ),
            ("gateway_failed_requests", "Requests that no shard answered.", counters.failed_requests.load(Relaxed)),
        ] {
            page.counter(name, help).value(count as f64);
        }
        let up = page.gauge("gateway_shard_up", "Whether a shard has a primary, as the sentinels last said.");
        for shard in &self.directory.map().shards {
            up.labelled(&[("shard", &shard.id.to_string())], shard.has_primary);
        }
        page
    }
}
