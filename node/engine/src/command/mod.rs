//! How a command is declared. Dispatch, routing, permissions, `COMMAND` and the manual all derive from this.

mod call;
mod error;
mod keys;
pub mod parse;
mod table;

pub use call::Call;
pub use error::{Error, Outcome, printable};
pub use keys::{KeyPositions, Keys};
use picket_protocol::resp::{Args, Reply};
pub use table::{CommandId, CommandTable, Listing, Resolved};

use crate::keyspace::Db;

/// Each handler gets the words after the command's name, and after its subcommand's.
pub type DataHandler = fn(&mut Db, Args, &mut Reply) -> Outcome;
pub type ServerHandler = fn(&mut Call) -> Outcome;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Works on keys, and can reach nothing else.
    Data(DataHandler),
    Server(ServerHandler),
    /// Answers HELP from the summaries of its siblings.
    Help,
    /// A mere container, whose arity asks for a subcommand.
    None,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// Refused while memory is over its limit.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        const FAST = 1 << 7;
        const NO_AUTH = 1 << 8;
        const NO_MULTI = 1 << 9;
        /// A write that is no claim. See [`Command::plain`].
        const PLAIN = 1 << 10;
        /// Reads or writes by way of other commands, as a script does.
        const RUNS_COMMANDS = 1 << 11;
        /// In the ACL category `@dangerous`, as every admin command is too.
        const DANGEROUS = 1 << 12;
        /// Runs at once inside MULTI.
        const UNQUEUED = 1 << 13;
        /// Allowed to a RESP2 client that has subscribed.
        const WHILE_SUBSCRIBED = 1 << 14;
        /// Its keys are shard channels: they choose a slot, but are not in the keyspace.
        const CHANNEL_KEYS = 1 << 15;
        /// Appears in the log, and is unknown to clients.
        const INTERNAL = 1 << 16;
        /// Deletes keys and does nothing else, which is how a full disk gets its space back.
        const DELETES = 1 << 17;
        /// Of a transaction: one of its commands touches data without naming a key.
        const ANY_SLOT = 1 << 20;
        /// As quick as a fast command, though Redis does not call it one.
        const QUICK = 1 << 24;
        /// Its arguments may hold a password, and are hidden from MONITOR and SLOWLOG.
        const SECRET = 1 << 25;
        /// Sends a message, which counts as a write for a pause, a replica and a read-only script.
        const PUBLISHES = 1 << 26;
        /// Runs even in the middle of a slow script.
        const WHILE_BUSY = 1 << 27;
        /// The commands that it runs may be writes.
        const MAY_WRITE = 1 << 28;

        const TOUCHES_DATA = Self::WRITE.bits() | Self::READONLY.bits() | Self::RUNS_COMMANDS.bits();
    }
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case.
    pub name: &'static str,
    /// The number of words with the name; if negative, the least number.
    pub arity: i32,
    pub summary: &'static str,
    pub handler: Handler,
    pub flags: Flags,
    pub keys: Keys,
    pub subcommands: &'static [Command],
    /// Its ACL categories by subject, if they are not that of its group.
    pub subjects: &'static [&'static str],
    /// Which word, counting the name, is a member of the first key's value. It is fetched ahead.
    pub member_at: Option<usize>,
}

impl Command {
    /// The HELP of a container.
    pub const HELP: Self = Self::new("help", 2, Handler::Help, "Lists the subcommands.");

    const fn new(name: &'static str, arity: i32, handler: Handler, summary: &'static str) -> Self {
        Self {
            name,
            arity,
            summary,
            handler,
            flags: Flags::empty(),
            keys: Keys::None,
            subcommands: &[],
            subjects: &[],
            member_at: None,
        }
    }

    /// Reads its first argument's key, unless [`keys`](Self::keys) says otherwise.
    pub const fn read(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Self {
        Self::new(name, arity, Handler::Data(handler), summary).with(Flags::READONLY).keys(Keys::FIRST)
    }

    /// Writes its first argument's key, may use more memory, and is a claim, unless told otherwise.
    pub const fn write(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Self {
        Self::new(name, arity, Handler::Data(handler), summary)
            .with(Flags::WRITE.union(Flags::DENYOOM))
            .keys(Keys::FIRST)
    }

    /// Needs the client, the engine or the node. It has no keys unless told otherwise.
    pub const fn server(name: &'static str, arity: i32, handler: ServerHandler, summary: &'static str) -> Self {
        Self::new(name, arity, Handler::Server(handler), summary)
    }

    pub const fn container(name: &'static str, subcommands: &'static [Self], summary: &'static str) -> Self {
        Self { subcommands, ..Self::new(name, -2, Handler::None, summary) }
    }

    pub const fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags.union(flags), ..self }
    }

    pub const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    pub const fn about(self, subjects: &'static [&'static str]) -> Self {
        Self { subjects, ..self }
    }

    pub const fn member_at(self, word: usize) -> Self {
        Self { member_at: Some(word), ..self }
    }

    /// Takes constant or logarithmic time.
    pub const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    /// A blind overwrite: it removes nothing, adds nothing to a queue, and what it stores does not depend on what was
    /// there. Its reply does not wait for the replicas, so a failover may bring the older value back. Where an option
    /// makes it more than that, its handler calls [`Db::claim`].
    pub const fn plain(self) -> Self {
        self.with(Flags::PLAIN)
    }

    pub const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    /// For operators: not for scripts.
    pub const fn admin(self) -> Self {
        self.with(Flags::ADMIN.union(Flags::NOSCRIPT))
    }

    /// A write that is allowed when memory is full, since it adds little or nothing.
    pub const fn even_when_full(self) -> Self {
        Self { flags: self.flags.difference(Flags::DENYOOM), ..self }
    }

    /// Whether its reply waits until the in-sync replicas have the log up to it, whatever its options.
    #[inline]
    pub fn is_claim(&self) -> bool {
        self.flags.intersection(Flags::WRITE | Flags::PLAIN) == Flags::WRITE
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 { words >= self.arity.unsigned_abs() as usize } else { words == self.arity as usize }
    }
}

/// Commands that belong together, as one file declares them.
#[derive(Clone, Copy)]
pub struct Family {
    pub group: Group,
    pub commands: &'static [Command],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Generic,
    String,
    Bitmap,
    HyperLogLog,
    Hash,
    List,
    Set,
    SortedSet,
    Geo,
    Stream,
    Bloom,
    PubSub,
    Transactions,
    Scripting,
    Connection,
    Server,
    Cluster,
}

impl Group {
    /// Its name in `COMMAND DOCS`, and its ACL category if it has one.
    pub fn names(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Generic => ("generic", Some("keyspace")),
            Self::String => ("string", Some("string")),
            Self::Bitmap => ("bitmap", Some("bitmap")),
            Self::HyperLogLog => ("hyperloglog", Some("hyperloglog")),
            Self::Hash => ("hash", Some("hash")),
            Self::List => ("list", Some("list")),
            Self::Set => ("set", Some("set")),
            Self::SortedSet => ("sorted-set", Some("sortedset")),
            Self::Geo => ("geo", Some("geo")),
            Self::Stream => ("stream", Some("stream")),
            Self::Bloom => ("bf", Some("bloom")),
            Self::PubSub => ("pubsub", Some("pubsub")),
            Self::Transactions => ("transactions", Some("transaction")),
            Self::Scripting => ("scripting", Some("scripting")),
            Self::Connection => ("connection", Some("connection")),
            Self::Server => ("server", None),
            Self::Cluster => ("cluster", None),
        }
    }
}
