//! What one command brings to the keyspace, and what it leaves for the engine.

use picket_commands::Millis;
use picket_protocol::resp::OwnedArgs;

use crate::store::Kind;

/// Each command has its own, also when a transaction or a script runs it.
pub(crate) struct Context {
    pub database: usize,
    pub expiry: Expiry,
    /// False for a client that sent CLIENT NO-TOUCH.
    pub counts_as_use: bool,
    /// It runs inside a transaction or a script.
    pub is_nested: bool,
    pub effects: Effects,
    /// What it would wait for, if it may.
    pub wait: Option<Box<Wait>>,
}

impl Context {
    #[inline(always)]
    pub fn new(database: usize, expiry: Expiry) -> Self {
        Self { database, expiry, counts_as_use: true, is_nested: false, effects: Effects::default(), wait: None }
    }
}

/// What a lookup does with a key whose deadline has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// A primary deletes it, through the log.
    Delete,
    /// A replica's client does not see it.
    Hide,
    /// A replay sees it, since the log says when it went.
    Ignore,
}

/// What decides how a command is logged.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effects {
    pub wrote: bool,
    /// The command has logged its effects itself.
    pub logged: bool,
    /// See [`Db::note_result`](super::Db::note_result).
    pub results: u64,
}

/// What a blocking command found missing. It runs again when one of the keys holds a `kind`.
pub struct Wait {
    pub keys: Vec<Vec<u8>>,
    pub kind: Kind,
    /// `None` to wait for ever.
    pub deadline: Option<Millis>,
    /// To run in place of the command as it was sent, such as XREAD with its `$` resolved.
    pub retry_as: Option<OwnedArgs>,
    /// Run again also when a key is deleted or changes its type.
    pub wake_on_loss: bool,
}

impl Wait {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a [u8]>, kind: Kind, deadline: Option<Millis>) -> Self {
        Self {
            keys: keys.into_iter().map(<[u8]>::to_vec).collect(),
            kind,
            deadline,
            retry_as: None,
            wake_on_loss: false,
        }
    }
}
