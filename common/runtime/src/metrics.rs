//! The HTTP port of a server: `/metrics` for Prometheus, `/health` and `/ready` for supervisors.

mod page;

use std::{io, net::IpAddr, sync::Arc, time::Duration};

pub use page::{Family, Page};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::Semaphore, time::timeout};

use crate::link::Guard;
use crate::startup::next_connection;

const LARGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 64;
const MOST_REQUESTS_AT_ONCE: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that can be monitored.
pub trait Monitored: Send + Sync + 'static {
    fn guard(&self) -> Guard;

    /// Whether it can do its job now, or else why not.
    fn readiness(&self) -> Result<(), String>;

    fn measure(self: &Arc<Self>) -> impl Future<Output = Page> + Send;
}

/// Answers one request a connection, for as long as it is polled.
pub async fn serve(listener: TcpListener, server: Arc<impl Monitored>) {
    let turns = Arc::new(Semaphore::new(MOST_REQUESTS_AT_ONCE));
    while let Ok(turn) = Arc::clone(&turns).acquire_owned().await {
        let (socket, peer) = next_connection(&listener).await;
        let server = Arc::clone(&server);
        tokio::spawn(async move {
            timeout(REQUEST_TIMEOUT, answer(socket, peer.ip(), &server)).await.ok();
            drop(turn);
        });
    }
}

async fn answer(mut socket: TcpStream, peer: IpAddr, server: &Arc<impl Monitored>) -> io::Result<()> {
    let (status, body) = match read_path(&mut socket).await?.as_deref() {
        _ if server.guard().denies_client(peer) => {
            ("403 Forbidden", "protected mode: set a password, or start with --protected-mode no\n".to_owned())
        }
        Some("/metrics") => ("200 OK", server.measure().await.into_text()),
        Some("/health") => ("200 OK", "alive\n".to_owned()),
        Some("/ready") => match server.readiness() {
            Ok(()) => ("200 OK", "ready\n".to_owned()),
            Err(reason) => ("503 Service Unavailable", reason + "\n"),
        },
        Some(_) => ("404 Not Found", "there are /metrics, /health and /ready\n".to_owned()),
        None => ("400 Bad Request", "this port answers only HTTP GET\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    socket.write_all((head + &body).as_bytes()).await
}

/// `None` for anything but a well-formed GET of modest size.
async fn read_path(socket: &mut TcpStream) -> io::Result<Option<String>> {
    let mut input = Vec::new();
    while input.len() < LARGEST_REQUEST && socket.read_buf(&mut input).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&input) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) if request.method == Some("GET") => {
                return Ok(request.path.and_then(|target| target.split('?').next()).map(str::to_owned));
            }
            _ => break,
        }
    }
    Ok(None)
}
