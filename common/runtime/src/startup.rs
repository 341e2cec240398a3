//! What a server claims as it starts: its port and its data folder. Each failure is one line with cause and remedy.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{io, net::SocketAddr, time::Duration};

use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket};

const LOCK_FILE: &str = "picket.lock";

/// Room for thousands of clients that reconnect at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 8192;

pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Kept from clients, for links and data files.
const RESERVED_FILES: u64 = 1024;

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: the port is already in use; stop the process that has it, or choose another --port")]
    PortTaken(SocketAddr),
    #[error("cannot listen on {address}: {cause}; choose a --bind address of this host and a --port that you may use")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot listen on {path:?}: {cause}; choose a --unixsocket that is free and that you may create")]
    UnixSocket { path: PathBuf, cause: io::Error },
    #[error("the data folder {0:?} is in use by another process; stop that process, or choose another --dir")]
    FolderTaken(PathBuf),
    #[error("cannot use the data folder {path:?}: {cause}; choose a --dir that you can write to")]
    Folder { path: PathBuf, cause: io::Error },
    #[error("cannot open the log file {path:?}: {cause}; choose a --logfile that you can write to")]
    LogFile { path: PathBuf, cause: io::Error },
}

/// Listens on `address`. Call it within the runtime that will accept the connections.
pub fn listen(address: SocketAddr) -> Result<TcpListener, StartError> {
    let attempt = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        if address.is_ipv6() {
            // Else `::` would claim the IPv4 port too, which `*` beside it has.
            sockopt::set_ipv6_v6only(&socket, true)?;
        }
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    attempt().map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => StartError::PortTaken(address),
        _ => StartError::Listen { address, cause },
    })
}

/// Listens on a Unix socket with these permissions, in place of one that a dead process has left.
pub fn listen_on_path(path: &Path, mode: u32) -> Result<UnixListener, StartError> {
    let attempt = || {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Nobody can connect before it listens.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        socket.listen(BACKLOG)
    };
    attempt().map_err(|cause| StartError::UnixSocket { path: path.into(), cause })
}

/// Waits for a connection. Accepting fails when file descriptors run out, which only waiting can cure.
pub(crate) async fn next_connection(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

/// Has the kernel close a connection whose other end has vanished, about twice `idle` later. Zero does nothing.
pub fn keep_alive(socket: &TcpStream, idle: Duration) -> io::Result<()> {
    /// The kernel takes no more.
    const LONGEST: Duration = Duration::from_secs(i16::MAX as u64);
    if !idle.is_zero() {
        sockopt::set_socket_keepalive(socket, true)?;
        sockopt::set_tcp_keepidle(socket, idle.min(LONGEST))?;
        sockopt::set_tcp_keepintvl(socket, (idle / 3).clamp(Duration::from_secs(1), LONGEST))?;
        sockopt::set_tcp_keepcnt(socket, 3)?;
    }
    Ok(())
}

/// Raises the limit on open files as far as is allowed, and returns how many of the `wanted` clients fit under it.
pub fn make_room_for_clients(wanted: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let needed = wanted + RESERVED_FILES;
    let raised = Rlimit { current: limit.maximum.or(Some(needed)).max(limit.current), ..limit };
    let granted = if limit.current.is_some() && setrlimit(Resource::Nofile, raised).is_ok() { raised } else { limit };
    let room = granted.current.map_or(wanted, |files| wanted.min(files - reserved_among(files)));
    if room < wanted {
        tracing::warn!("maxclients is lowered to {room}; raise the limit on open files (ulimit -n) to {needed}");
    }
    room
}

/// How many descriptors [`make_room_for_clients`] keeps from clients.
pub(crate) fn reserved_files() -> u64 {
    getrlimit(Resource::Nofile).maximum.map_or(RESERVED_FILES, reserved_among)
}

fn reserved_among(files: u64) -> u64 {
    RESERVED_FILES.min(files / 2)
}

/// Sole use of a data folder, until this is dropped or the process ends in any way.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Locks `folder`, first creating it, private to its owner, if it is missing.
    pub fn acquire(folder: &Path) -> Result<Self, StartError> {
        let unusable = |cause| StartError::Folder { path: folder.into(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join(LOCK_FILE));
        let file = file.map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(StartError::FolderTaken(folder.into())),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }
}
