//! The names of things: random ids, counted ids, addresses and log positions.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{}' is not an id of 40 hexadecimal digits", .0.escape_debug())]
pub struct InvalidId(String);

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub [u8; 20]);

        impl $name {
            pub fn random() -> Self {
                Self(std::array::from_fn(|_| fastrand::u8(..)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{self:.8}")
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| InvalidId(text.to_owned()))
            }
        }

        through_text!($name);
    };
}

/// The conversions by which serde writes a type as it is displayed.
macro_rules! through_text {
    ($name:ident) => {
        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = <Self as FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}

macro_rules! counted_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// Steps a counter, and returns the id that it now stands at.
            pub fn advance(&mut self) -> Self {
                self.0 += 1;
                *self
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

random_id! {
    /// One set of sentinels and all that it watches.
    ClusterId
}
random_id! {
    /// A node's data folder. It outlives restarts and changes of address.
    NodeId
}
random_id! {
    /// One life of a node's process.
    RunId
}
counted_id! {
    /// A primary and its replicas.
    ShardId
}
counted_id! {
    /// One node's term as a shard's primary. All shards draw on one counter, so an epoch also names a history.
    Epoch
}
counted_id! {
    /// A reshard, or the removal of a node.
    JobId
}
counted_id! {
    /// One attempt to move slots from one shard to another.
    MoveId
}

/// A sentinel's id in the Raft group.
pub type SentinelId = u64;

/// One life of one node. A restart makes a new incarnation, which has promised nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation {
    pub node: NodeId,
    pub run: RunId,
}

/// The end of a log. Of two logs of one shard, the one with the higher position is the better copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The epoch of the last record.
    pub epoch: Epoch,
    pub offset: u64,
}

impl Position {
    /// The position of a log that holds nothing.
    pub const START: Self = Self { epoch: Epoch(0), offset: 0 };
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "epoch {}, offset {}", self.epoch, self.offset)
    }
}

/// A host name or an IP address, and a port. Written `host:port`, or `[::1]:port`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{}' is not an address; write HOST:PORT, such as 127.0.0.1:7000", .0.escape_debug())]
pub struct InvalidAddress(String);

impl Address {
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }

    /// The form that sockets resolve and dial.
    pub fn endpoint(&self) -> (&str, u16) {
        (&self.host, self.port)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self::new(socket.ip().to_canonical().to_string(), socket.port())
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
            // Hosts are printed in replies that are split at spaces and commas.
            let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte));
            (is_plain && (1..=255).contains(&host.len())).then_some(Self::new(host, port.parse().ok()?))
        };
        parse().ok_or_else(|| InvalidAddress(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        f.pad(&if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

through_text!(Address);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_written() {
        for text in ["127.0.0.1:7000", "[::1]:7000", "cache-3.eu.example:6379"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["7000", ":7000", "host:", "host:65536", "two words:1", "a,b:1"] {
            assert_eq!(text.parse::<Address>(), Err(InvalidAddress(text.to_owned())));
        }
    }

    #[test]
    fn ids_read_back_as_written() {
        let id = NodeId::random();
        assert_eq!(id.to_string().parse(), Ok(id));
        assert!("abc".parse::<NodeId>().is_err());
    }
}
