//! A client's mistake, as the reply that it gets.

use std::borrow::Cow;
use std::sync::Arc;

use picket_protocol::resp::Args;
use picket_protocol::slot::Slot;

/// When a handler fails, whatever it has written of its reply is taken back.
pub type Outcome<T = ()> = Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// With its code, such as `ERR`, in front.
    Text(Cow<'static, str>),
    /// To be followed by `'name' command`.
    NamingCommand(&'static str),
    /// A subcommand was given more words than it takes, though its arity allows them.
    SubcommandSyntax,
    /// Nothing was done, for lack of memory.
    NoMemory(&'static str),
    Misrouted(Box<Misroute>),
    /// Another error, with more to say about it.
    Reworded(Box<Reworded>),
}

/// Why a cluster node does not serve a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misroute {
    /// `owner` is `host:port`.
    Moved {
        slot: Slot,
        owner: Arc<str>,
    },
    CrossSlot,
    Unassigned,
    ClusterDown,
    /// The request has waited too long for a failover or a move.
    NoPrimary,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reworded {
    text: String,
    cause: Error,
}

impl Error {
    pub const SYNTAX: Self = Self::new("ERR syntax error");
    pub const WRONG_TYPE: Self = Self::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_INTEGER: Self = Self::new("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Self = Self::new("ERR value is not a valid float");
    pub const NO_SUCH_KEY: Self = Self::new("ERR no such key");
    pub const NO_SUCH_DATABASE: Self = Self::new("ERR DB index is out of range");
    pub const OVERFLOW: Self = Self::new("ERR increment or decrement would overflow");
    pub const STRING_TOO_LONG: Self = Self::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
    pub const OUT_OF_MEMORY: Self = Self::NoMemory("OOM command not allowed when used memory > 'maxmemory'.");
    pub const REPLY_TOO_LARGE: Self = Self::NoMemory("OOM there is not enough memory for the reply");
    pub const WORK_TOO_LARGE: Self = Self::NoMemory("OOM there is not enough memory for the command");
    /// Clients take `OOM` to mean that nothing was done.
    pub const REPLY_LOST: Self = Self::new("ERR the command ran, but there is not enough memory for its reply");
    pub const NO_SCRIPT: Self = Self::new("NOSCRIPT No matching script. Please use EVAL.");
    pub const READ_ONLY: Self = Self::new("READONLY You can't write against a read only replica.");
    pub const ARITY: Self = Self::NamingCommand("ERR wrong number of arguments for");
    pub const EXPIRE_TIME: Self = Self::NamingCommand("ERR invalid expire time in");

    pub const fn new(text: &'static str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    /// The text for a request whose command has the full name `command`.
    pub fn text_for(&self, command: &str, request: Args) -> Cow<'_, str> {
        match self {
            Self::SubcommandSyntax => subcommand_syntax(&printable(&request[0]), &printable(&request[1])).into(),
            _ => self.text(command),
        }
    }

    pub fn text(&self, command: &str) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::NamingCommand(start) => format!("{start} '{command}' command").into(),
            Self::SubcommandSyntax => Self::ARITY.text(command).into_owned().into(),
            Self::NoMemory(text) => Cow::Borrowed(text),
            Self::Misrouted(misroute) => misroute.text(),
            Self::Reworded(reworded) => Cow::Borrowed(&reworded.text),
        }
    }

    /// The client gets `text`, and code that asks for the [cause](Self::cause) still gets this.
    pub fn reworded(self, text: String) -> Self {
        Self::Reworded(Box::new(Reworded { text, cause: self }))
    }

    pub fn cause(&self) -> &Self {
        match self {
            Self::Reworded(reworded) => reworded.cause.cause(),
            _ => self,
        }
    }
}

impl Misroute {
    fn text(&self) -> Cow<'static, str> {
        match self {
            Self::Moved { slot, owner } => format!("MOVED {slot} {owner}").into(),
            Self::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot".into(),
            Self::Unassigned => "CLUSTERDOWN Hash slot not served".into(),
            Self::ClusterDown => "CLUSTERDOWN The cluster is down".into(),
            Self::NoPrimary => "CLUSTERDOWN The shard has no serving primary at the moment".into(),
        }
    }
}

impl From<Misroute> for Error {
    #[cold]
    fn from(misroute: Misroute) -> Self {
        Self::Misrouted(Box::new(misroute))
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

/// A client's word, fit to be quoted in an error.
pub fn printable(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(128)])
}

fn subcommand_syntax(container: &str, subcommand: &str) -> String {
    let container = container.to_uppercase();
    format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {container} HELP.")
}
