//! Why source does not compile, and why a native function failed.

use std::borrow::Cow;

use super::StackIndex;

const NO_MEMORY: &str = "not enough memory (lua-memory-limit)";

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("{0}")]
    Syntax(String),
    #[error("{NO_MEMORY}")]
    OutOfMemory,
}

/// A native function returns this, and C raises it.
#[derive(Debug)]
pub enum Fault {
    /// Raised as a string, after the caller's position.
    Message(Cow<'static, [u8]>),
    /// The same, as a complaint about an argument.
    Argument(StackIndex, Vec<u8>),
    /// Raised as a string, as it is.
    Bare(&'static str),
    /// Raised as a table, with this in its field `err`.
    Reply(Cow<'static, str>),
    /// The same, for what a command replied. As in Redis, a second field says that it has been counted.
    Command(Cow<'static, str>),
}

impl Fault {
    pub const OUT_OF_MEMORY: Self = Self::message(NO_MEMORY);
    pub const TOO_DEEP: Self = Self::message("reached lua stack limit");

    pub const fn message(text: &'static str) -> Self {
        Self::Message(Cow::Borrowed(text.as_bytes()))
    }

    pub fn argument(slot: StackIndex, problem: impl Into<Vec<u8>>) -> Self {
        Self::Argument(slot, problem.into())
    }

    pub const fn reply(text: &'static str) -> Self {
        Self::Reply(Cow::Borrowed(text))
    }
}

impl From<String> for Fault {
    fn from(text: String) -> Self {
        Self::Message(text.into_bytes().into())
    }
}
