//! Links between Picket's processes, opened on the port that also serves clients.
//!
//! The dialler sends one RESP command, `PICKET.LINK kind version [credential]`, and waits. After `+OK` the socket no
//! longer speaks RESP: it is used raw, or as a typed [`Channel`].

mod caller;
mod channel;
mod guard;
mod secret;

use std::{fmt, io, time::Duration};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

pub use caller::Caller;
pub use channel::{Channel, Receiver, Sender};
pub use guard::{Guard, Opening, PROTECTED_MODE_ERROR, Refusal};
pub use secret::Secret;

use crate::net::Stream;
use crate::resp::encode_command;

/// The command that opens a link.
pub const COMMAND: &str = "PICKET.LINK";

/// Rises only with a change that older processes cannot follow. An added message field with a default is not one.
pub const VERSION: u32 = 1;

/// How long one who could only be let in as a link has to say so.
pub const OPENING_TIME: Duration = Duration::from_millis(500);

const ACCEPTED: &[u8; 5] = b"+OK\r\n";
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REFUSAL: u64 = 2048;

/// What a link carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Pings, topology and orders between a sentinel and a node.
    Control,
    /// Consensus and health reports between two sentinels.
    Peer,
    /// An operator's requests.
    Admin,
    /// A primary's log, flowing one way to a replica.
    Replication,
    /// A replica's acknowledgements.
    Acks,
    /// The data of slots on their way to another shard.
    Move,
    /// Published messages between nodes.
    PubSub,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Control, Self::Peer, Self::Admin, Self::Replication, Self::Acks, Self::Move, Self::PubSub];

    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Peer => "peer",
            Self::Admin => "admin",
            Self::Replication => "replication",
            Self::Acks => "acks",
            Self::Move => "move",
            Self::PubSub => "pubsub",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a link could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The other process is alive and said no. Its words are already escaped.
    #[error("{0}")]
    Refused(String),
    /// It speaks RESP, and knows nothing of links.
    #[error("it is not a Picket process")]
    Foreign,
}

impl DialError {
    /// Whether the host answered that nothing listens on the port, which proves that the process is gone.
    pub fn nobody_listens(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// Opens a link, giving up after two seconds. No byte beyond the acceptance has been read from the socket.
pub async fn dial(address: (&str, u16), kind: Kind, secret: Option<&Secret>) -> Result<Stream, DialError> {
    let opening = async {
        let mut socket = Stream::connect(address).await?;
        socket.write_all(&opening_command(kind, secret)).await?;
        read_answer(&mut socket).await?;
        Ok(socket)
    };
    tokio::time::timeout(DIAL_TIMEOUT, opening).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

/// Tells the dialler that [`Guard::admit`] let it in. From here on the socket speaks the link's own protocol.
pub async fn accept(socket: &mut Stream) -> io::Result<()> {
    socket.write_all(ACCEPTED).await
}

fn opening_command(kind: Kind, secret: Option<&Secret>) -> Vec<u8> {
    let version = VERSION.to_string();
    let mut words = vec![COMMAND, kind.name(), &version];
    words.extend(secret.map(Secret::expose));
    let mut command = Vec::new();
    encode_command(&mut command, words);
    command
}

async fn read_answer(socket: &mut Stream) -> Result<(), DialError> {
    let mut start = [0; ACCEPTED.len()];
    socket.read_exact(&mut start).await?;
    if &start == ACCEPTED {
        return Ok(());
    }
    let mut line = start.to_vec();
    BufReader::new(socket.take(LONGEST_REFUSAL)).read_until(b'\n', &mut line).await?;
    let reason = match line.trim_ascii_end().strip_prefix(b"-") {
        // Redis goes on to quote the arguments, and so the secret.
        Some(reason) if reason.starts_with(b"ERR unknown command") => return Err(DialError::Foreign),
        Some(reason) => String::from_utf8_lossy(reason).replace(char::is_control, "\u{fffd}"),
        None => "it does not answer like a Picket process".to_owned(),
    };
    Err(DialError::Refused(reason))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Dials a server that reads the opening command and then sends `answer`.
    async fn dial_one_that_says(answer: &'static [u8]) -> Result<Stream, DialError> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_exact(&mut opening_command(Kind::Acks, None)).await.unwrap();
            socket.write_all(answer).await.unwrap();
        });
        dial(("127.0.0.1", address.port()), Kind::Acks, None).await
    }

    #[tokio::test]
    async fn bytes_that_follow_the_acceptance_stay_in_the_socket() {
        let mut rest = String::new();
        dial_one_that_says(b"+OK\r\nfirst").await.unwrap().read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "first");
    }

    #[tokio::test]
    async fn a_refusal_comes_back_as_harmless_text() {
        let error = dial_one_that_says(b"-ERR not \x1b[2Jyou\r\n").await.unwrap_err();
        assert_eq!(error.to_string(), "ERR not \u{fffd}[2Jyou");
        let error = dial_one_that_says(b"HTTP/1.1 400 Bad Request\r\n").await.unwrap_err();
        assert_eq!(error.to_string(), "it does not answer like a Picket process");
        let error = dial_one_that_says(b"-ERR unknown command 'PICKET.LINK', with args 'sesame'\r\n").await;
        assert_eq!(error.unwrap_err().to_string(), "it is not a Picket process");
    }
}
