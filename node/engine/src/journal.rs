//! The body of a log record that holds commands.
//!
//! ```text
//! version (1) | check of the outcome (4, zero for none) | RESP commands
//! ```
//!
//! Version 1 has no header. It is told by its first byte, the `*` that opens a command, so no version is numbered 42.

use std::num::NonZeroU32;

use bytes::Bytes;

pub(crate) const HEADER_LEN: usize = 5;

/// Commands and records of this many bytes are shared between those who need them, and not copied.
pub const SHARED_FROM: usize = 1 << 20;

/// Which meaning a journal's commands and its check have.
///
/// A change to what a logged command does, or to what the check covers, needs a new version. The old meaning must then
/// stay for the old version, since its logs are on users' disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// A HyperLogLog turns dense as the replaying node's `hll-sparse-max-bytes` says.
    V1 = 1,
    /// The journal says when a HyperLogLog turns dense for its size.
    V2 = 2,
}

impl Version {
    pub const CURRENT: Self = Self::V2;
}

/// A body as a batch leaves it.
pub enum Body<'a> {
    /// To be copied. Empty if there is nothing to log.
    Small(&'a [u8]),
    /// Its pieces in order, which may be parts of a client's input.
    Large(Vec<Bytes>),
}

impl Body<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Small([]))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Small(bytes) => bytes.to_vec(),
            Self::Large(pieces) => pieces.concat(),
        }
    }
}

/// `part` as a share of `buffer`, if it lies there and is worth sharing.
#[inline]
pub fn share(buffer: &Bytes, part: &[u8]) -> Option<Bytes> {
    (part.len() >= SHARED_FROM && buffer.as_ptr_range().contains(&part.as_ptr())).then(|| buffer.slice_ref(part))
}

/// A body that this release cannot read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JournalError {
    #[error(
        "its commands are of version {0}, and this release knows only up to version {known}; start the release that \
         wrote it",
        known = Version::CURRENT as u8
    )]
    LaterVersion(u8),
    #[error("its header is malformed")]
    BadHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Journal<'a> {
    pub version: Version,
    /// What running all of the commands must come to. See `keyspace::checksum`.
    pub(crate) check: Option<NonZeroU32>,
    /// RESP, starting in database 0.
    pub commands: &'a [u8],
}

impl<'a> Journal<'a> {
    /// Of commands that no engine has run yet, so that their outcome is not known.
    pub fn new(commands: &'a [u8]) -> Self {
        Self { version: Version::CURRENT, check: None, commands }
    }

    #[inline]
    pub fn parse(body: &'a [u8]) -> Result<Self, JournalError> {
        const CURRENT: u8 = Version::CURRENT as u8;
        match *body {
            [] | [b'*', ..] => Ok(Self { version: Version::V1, check: None, commands: body }),
            [CURRENT, a, b, c, d, ref commands @ ..] => {
                let check = NonZeroU32::new(u32::from_le_bytes([a, b, c, d]));
                Ok(Self { version: Version::CURRENT, check, commands })
            }
            [version, ..] if version > CURRENT => Err(JournalError::LaterVersion(version)),
            _ => Err(JournalError::BadHeader),
        }
    }

    /// For a selection of this journal's commands. They keep their meaning, but the check does not hold for them.
    pub fn with_commands(self, commands: &[u8]) -> Journal<'_> {
        Journal { version: self.version, check: None, commands }
    }

    /// The record's body.
    pub fn encode(self) -> Vec<u8> {
        match self.version {
            Version::V1 => self.commands.to_vec(),
            version => [&header(version, self.check), self.commands].concat(),
        }
    }
}

#[inline]
pub(crate) fn header(version: Version, check: Option<NonZeroU32>) -> [u8; HEADER_LEN] {
    let [a, b, c, d] = check.map_or(0, NonZeroU32::get).to_le_bytes();
    [version as u8, a, b, c, d]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

    #[test]
    fn a_selection_keeps_the_version_and_loses_the_check() {
        let checked = Journal { check: NonZeroU32::new(7), ..Journal::new(PING) };
        assert_eq!(Journal::parse(&checked.encode()), Ok(checked));
        assert_eq!(Journal::parse(&checked.with_commands(b"").encode()), Ok(Journal::new(b"")));

        let bare = Journal::parse(PING).unwrap();
        assert_eq!((bare.version, bare.check, bare.commands), (Version::V1, None, PING));
        assert_eq!(bare.with_commands(PING).encode(), PING);
    }

    #[test]
    fn a_later_version_is_refused() {
        assert_eq!(Journal::parse(b"\x03"), Err(JournalError::LaterVersion(3)));
        assert_eq!(Journal::parse(b"\x02\0\0"), Err(JournalError::BadHeader));
    }
}
