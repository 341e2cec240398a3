//! Telling the errors that a failover or a slot move causes from those that waiting will not mend.

use std::{fmt, io};

use picket_runtime::client::ClientError;

use crate::access::{Silence, refusal_code};

#[derive(Debug)]
struct Passing(anyhow::Error);

impl fmt::Display for Passing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

/// Marks an error as one that may be gone in a moment.
pub fn may_pass(error: anyhow::Error) -> anyhow::Error {
    anyhow::Error::msg(Passing(error))
}

/// For errors of talking to a node.
pub fn is_passing(error: &anyhow::Error) -> bool {
    match refusal_code(error) {
        Some(code) => code.is_transient(),
        None => error.is::<Passing>() || error.is::<Silence>() || error.is::<ClientError>() || error.is::<io::Error>(),
    }
}
