//! What a server claims as it starts: its port and its data folder. Each failure is one line with cause and remedy.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, net::SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

const LOCK_FILE: &str = "picket.lock";

/// Room for thousands of clients that reconnect at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 8192;

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: the port is already in use; stop the process that has it, or choose another --port")]
    PortTaken(SocketAddr),
    #[error("cannot listen on {address}: {cause}; choose a --bind address of this host and a --port that you may use")]
    Listen { address: SocketAddr, cause: io::Error },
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
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    attempt().map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => StartError::PortTaken(address),
        _ => StartError::Listen { address, cause },
    })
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
