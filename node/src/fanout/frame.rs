//! The frames on replication and slot-move links: what their tags and payloads mean.

use std::io;
use std::time::Duration;

pub use picket_protocol::frame::unexpected;
use picket_protocol::frame::{HEADER_LEN, Header, RawFrame};
use picket_runtime::link::RawFrameReader;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The longest payload. Larger things travel in pieces, so that heartbeats can pass between them.
pub const LONGEST_PAYLOAD: usize = 256 << 10;

const NO_DISK: u64 = u64::MAX;

mod tag {
    pub use picket_protocol::frame::MESSAGE;
    pub const LOG: u8 = b'l';
    pub const SNAPSHOT: u8 = b's';
    pub const HEARTBEAT: u8 = b'h';
    pub const APPLY_WANTED: u8 = b'w';
    pub const SYNC_WANTED: u8 = b'f';
    pub const ACK: u8 = b'a';
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// JSON, for everything that is said only a few times on a link.
    Message(&'a [u8]),
    /// The next bytes of the log, cut without regard to records.
    Log(&'a [u8]),
    /// The next bytes of a full sync's snapshot. An empty one ends it.
    Snapshot(&'a [u8]),
    Heartbeat(Heartbeat),
    /// Asks for an acknowledgement as soon as the log is applied up to this offset.
    ApplyWanted(u64),
    /// Asks for an fsync of the log up to this offset, and an acknowledgement of it, at once.
    SyncWanted(u64),
    Ack(Ack),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// On the primary's clock.
    pub sent: Duration,
    /// How long after `sent` an acknowledgement of it lets the primary answer.
    pub lease: Duration,
}

/// Where a replica stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ack {
    /// The end of the last record that has arrived whole.
    pub received: u64,
    /// Its readers see the log up to here.
    pub applied: u64,
    /// `None` if it keeps no log on disk.
    pub synced: Option<u64>,
    /// The newest that it has received.
    pub heartbeat: Heartbeat,
    /// False until a full sync is loaded.
    pub is_live: bool,
    /// Whether it cannot write its log.
    pub has_disk_fault: bool,
}

impl<'a> Frame<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |tag, payload: &[u8]| RawFrame { tag, payload }.encode(out);
        let micros = |time: Duration| time.as_micros() as u64;
        match *self {
            Self::Message(bytes) => put(tag::MESSAGE, bytes),
            Self::Log(bytes) => put(tag::LOG, bytes),
            Self::Snapshot(bytes) => put(tag::SNAPSHOT, bytes),
            Self::Heartbeat(Heartbeat { sent, lease }) => {
                put(tag::HEARTBEAT, [micros(sent), micros(lease)].map(u64::to_le_bytes).as_flattened());
            }
            Self::ApplyWanted(offset) => put(tag::APPLY_WANTED, &offset.to_le_bytes()),
            Self::SyncWanted(offset) => put(tag::SYNC_WANTED, &offset.to_le_bytes()),
            Self::Ack(Ack {
                received,
                applied,
                synced,
                heartbeat: Heartbeat { sent, lease },
                is_live,
                has_disk_fault,
            }) => {
                let synced = synced.unwrap_or(NO_DISK);
                let words =
                    [micros(sent), micros(lease), received, applied, synced, is_live.into(), has_disk_fault.into()];
                put(tag::ACK, words.map(u64::to_le_bytes).as_flattened());
            }
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }

    fn decode(RawFrame { tag, payload }: RawFrame<'a>) -> Option<Self> {
        let word = |index: usize| payload.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        let time = |index| word(index).map(Duration::from_micros);
        let heartbeat = || Some(Heartbeat { sent: time(0)?, lease: time(1)? });
        Some(match tag {
            tag::MESSAGE => Self::Message(payload),
            tag::LOG => Self::Log(payload),
            tag::SNAPSHOT => Self::Snapshot(payload),
            tag::HEARTBEAT => Self::Heartbeat(heartbeat()?),
            tag::APPLY_WANTED => Self::ApplyWanted(word(0)?),
            tag::SYNC_WANTED => Self::SyncWanted(word(0)?),
            tag::ACK => Self::Ack(Ack {
                received: word(2)?,
                applied: word(3)?,
                synced: Some(word(4)?).filter(|&synced| synced != NO_DISK),
                heartbeat: heartbeat()?,
                is_live: word(5)? != 0,
                has_disk_fault: word(6)? != 0,
            }),
            _ => return None,
        })
    }
}

fn header(tag: u8, payload_len: usize) -> [u8; HEADER_LEN] {
    Header { tag, payload_len }.encode()
}

/// The start of a [`Frame::Log`], for a sender that writes the payload from where it lies.
pub fn log_header(payload_len: usize) -> [u8; HEADER_LEN] {
    header(tag::LOG, payload_len)
}

/// An encoded [`Frame::Message`].
pub fn message(message: &impl Serialize) -> Vec<u8> {
    Frame::Message(&serde_json::to_vec(message).expect("messages are plain data")).to_vec()
}

/// Reads a [`Frame::Message`] and not a byte more, for a link that goes on in another form. The peer may have sent what
/// follows already, as when it gives up right after its greeting.
pub async fn read_message<T: DeserializeOwned>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut header = [0; HEADER_LEN];
    socket.read_exact(&mut header).await?;
    let Header { tag: tag::MESSAGE, payload_len } = Header::decode(header, LONGEST_PAYLOAD)? else {
        return Err(unexpected());
    };
    let mut json = vec![0; payload_len];
    socket.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

/// Reads frames from a socket. Its methods are those of [`RawFrameReader`].
pub struct FrameReader<R>(RawFrameReader<R>);

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(source: R) -> Self {
        Self(RawFrameReader::new(source, LONGEST_PAYLOAD))
    }

    pub fn source(&self) -> &R {
        self.0.source()
    }

    pub fn buffered(&mut self) -> io::Result<Option<Frame<'_>>> {
        self.0.buffered()?.map(|raw| Frame::decode(raw).ok_or_else(unexpected)).transpose()
    }

    pub async fn fill(&mut self) -> io::Result<()> {
        self.0.fill().await
    }

    pub async fn next(&mut self) -> io::Result<Frame<'_>> {
        Frame::decode(self.0.next().await?).ok_or_else(unexpected)
    }

    /// Waits for the next frame, which must be a [`Frame::Message`].
    pub async fn message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.next().await? {
            Frame::Message(json) => Ok(serde_json::from_slice(json)?),
            _ => Err(unexpected()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_follows_a_greeting_stays_in_the_socket() {
        let bytes = [message(&7), b"rest".to_vec()].concat();
        let mut socket = &bytes[..];
        assert_eq!(read_message::<u8>(&mut socket).await.unwrap(), 7);
        assert_eq!(socket, b"rest");
    }

    #[tokio::test]
    async fn every_frame_reads_back() {
        let heartbeat = Heartbeat { sent: Duration::from_micros(123_456), lease: Duration::from_millis(100) };
        let piece = vec![7; LONGEST_PAYLOAD];
        let frames = [
            Frame::Message(b"{}"),
            Frame::Log(&piece),
            Frame::Snapshot(b""),
            Frame::Heartbeat(heartbeat),
            Frame::ApplyWanted(8),
            Frame::SyncWanted(9),
            Frame::Ack(Ack {
                received: 6,
                applied: 5,
                synced: Some(4),
                heartbeat,
                is_live: true,
                has_disk_fault: true,
            }),
            Frame::Ack(Ack::default()),
        ];
        let bytes = frames.map(Frame::to_vec).concat();
        let mut reader = FrameReader::new(&bytes[..]);
        for frame in frames {
            assert!(reader.next().await.unwrap() == frame);
        }
        assert_eq!(reader.next().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[tokio::test]
    async fn a_bad_frame_is_refused_before_its_payload_is_awaited() {
        for bytes in [header(tag::LOG, LONGEST_PAYLOAD + 1), header(b'?', 0), header(tag::ACK, 0)] {
            assert_eq!(FrameReader::new(&bytes[..]).next().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
