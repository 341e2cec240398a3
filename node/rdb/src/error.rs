//! Why something could not be read.

use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the data ends early")]
    Truncated,
    #[error("this is not RDB data")]
    NotRdb,
    #[error("RDB version {0} is not one that Picket reads (1 to 14 from Redis, 80 from Valkey)")]
    Version(u16),
    #[error("the checksum does not match")]
    Checksum,
    #[error("the data is damaged: {0}")]
    Damaged(&'static str),
    #[error("Picket cannot hold {0}")]
    Unsupported(String),
}

/// A fault and its place in a file.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    pub fault: Fault,
    pub offset: u64,
    /// The key whose value was being read.
    pub key: Option<Vec<u8>>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_KEY_BYTES: usize = 200;
        write!(f, "{} (at byte {}", self.fault, self.offset)?;
        if let Some(key) = &self.key {
            write!(f, ", in the key \"{}\"", key[..key.len().min(SHOWN_KEY_BYTES)].escape_ascii())?;
        }
        f.write_str(")")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error.fault {
            Fault::Io(cause) => cause.kind(),
            Fault::Truncated => io::ErrorKind::UnexpectedEof,
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

pub(crate) fn ensure(holds: bool, damage: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Damaged(damage)) }
}
