//! Why a native function failed. It returns this, and Lua code raises it.

use std::borrow::Cow;

use super::Slot;

pub const NO_MEMORY: &str = "not enough memory (lua-memory-limit)";

#[derive(Debug)]
pub enum Fault {
    /// Raised as a string, after the caller's position.
    Message(Cow<'static, str>),
    /// The same, as a complaint about an argument.
    Argument(Slot, Cow<'static, str>),
    /// Raised as a table, with this in its field `err`.
    Reply(Cow<'static, str>),
}

impl Fault {
    pub const OUT_OF_MEMORY: Self = Self::message(NO_MEMORY);
    pub const TOO_DEEP: Self = Self::message("reached lua stack limit");

    pub const fn message(text: &'static str) -> Self {
        Self::Message(Cow::Borrowed(text))
    }

    pub const fn reply(text: &'static str) -> Self {
        Self::Reply(Cow::Borrowed(text))
    }
}

impl From<String> for Fault {
    fn from(text: String) -> Self {
        Self::Message(text.into())
    }
}
