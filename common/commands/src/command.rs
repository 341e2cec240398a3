//! How a command is declared. Dispatch, routing, permissions, `COMMAND` and the manual all derive from this.

use crate::{Flags, Group, Keys, Reach};

/// Commands that belong together, as one file declares them.
pub struct Family<H: 'static> {
    pub group: Group,
    pub commands: &'static [Command<H>],
}

/// A command's row. `H` is the type of its handler, which gets the words after the command's name and its subcommand's.
#[derive(Clone, Copy)]
pub struct Command<H: 'static> {
    pub spec: Spec,
    pub action: Action<H>,
    pub subcommands: &'static [Self],
}

#[derive(Clone, Copy)]
pub enum Action<H> {
    Run(H),
    /// Answers HELP from the summaries of its siblings.
    Help,
    /// A mere container, whose arity asks for a subcommand.
    None,
}

/// All that is known of a command without running it.
#[derive(Clone, Copy)]
pub struct Spec {
    /// In lower case.
    pub name: &'static str,
    /// The number of words with the name; if negative, the least number.
    pub arity: i32,
    pub summary: &'static str,
    pub flags: Flags,
    pub keys: Keys,
    pub reach: Reach,
    pub subcommand_count: usize,
    /// Its ACL categories by subject, if they are not that of its group.
    pub subjects: &'static [&'static str],
    /// Which word, counting the name, is a member of the first key's value. It is fetched ahead.
    pub member_at: Option<usize>,
}

impl Spec {
    /// Whether its reply waits until the in-sync replicas have the log up to it, whatever its options.
    #[inline]
    pub fn is_claim(&self) -> bool {
        self.flags.intersection(Flags::WRITE | Flags::PLAIN) == Flags::WRITE
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 { words >= self.arity.unsigned_abs() as usize } else { words == self.arity as usize }
    }

    #[inline]
    pub fn has_subcommands(&self) -> bool {
        self.subcommand_count > 0
    }
}

impl<H: Copy> Command<H> {
    /// The HELP of a container.
    pub const HELP: Self = Self::declare("help", 2, Action::Help, "Lists the subcommands.");

    const fn declare(name: &'static str, arity: i32, action: Action<H>, summary: &'static str) -> Self {
        let spec = Spec {
            name,
            arity,
            summary,
            flags: Flags::empty(),
            keys: Keys::None,
            reach: Reach::OneShard,
            subcommand_count: 0,
            subjects: &[],
            member_at: None,
        };
        Self { spec, action, subcommands: &[] }
    }

    /// Reads its first argument's key, unless [`keys`](Self::keys) says otherwise.
    pub const fn read(name: &'static str, arity: i32, handler: H, summary: &'static str) -> Self {
        Self::server(name, arity, handler, summary).with(Flags::READONLY).keys(Keys::FIRST)
    }

    /// Writes its first argument's key, may use more memory, and is a claim, unless told otherwise.
    pub const fn write(name: &'static str, arity: i32, handler: H, summary: &'static str) -> Self {
        Self::server(name, arity, handler, summary).with(Flags::WRITE.union(Flags::DENYOOM)).keys(Keys::FIRST)
    }

    /// It has no keys and no flags unless told otherwise.
    pub const fn server(name: &'static str, arity: i32, handler: H, summary: &'static str) -> Self {
        Self::declare(name, arity, Action::Run(handler), summary)
    }

    /// One that does nothing without a subcommand.
    pub const fn container(name: &'static str, subcommands: &'static [Self], summary: &'static str) -> Self {
        Self::declare(name, -2, Action::None, summary).subcommands(subcommands)
    }

    pub const fn subcommands(mut self, subcommands: &'static [Self]) -> Self {
        self.spec.subcommand_count = subcommands.len();
        self.subcommands = subcommands;
        self
    }

    pub const fn with(mut self, flags: Flags) -> Self {
        self.spec.flags = self.spec.flags.union(flags);
        self
    }

    pub const fn keys(mut self, keys: Keys) -> Self {
        self.spec.keys = keys;
        self
    }

    pub const fn reach(mut self, reach: Reach) -> Self {
        self.spec.reach = reach;
        self
    }

    /// See [`Spec::subjects`].
    pub const fn about(mut self, subjects: &'static [&'static str]) -> Self {
        self.spec.subjects = subjects;
        self
    }

    /// See [`Spec::member_at`].
    pub const fn member_at(mut self, word: usize) -> Self {
        self.spec.member_at = Some(word);
        self
    }

    /// Takes constant or logarithmic time.
    pub const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    /// A blind overwrite: it removes nothing, adds nothing to a queue, and what it stores does not depend on what was
    /// there. Its reply does not wait for the replicas, so a failover may bring the older value back. Where an option
    /// makes it more than that, its handler calls `Db::claim`.
    pub const fn plain(self) -> Self {
        self.with(Flags::PLAIN)
    }

    pub const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    /// For operators: not for scripts, and not through a gateway unless [`reach`](Self::reach) follows.
    pub const fn admin(self) -> Self {
        self.with(Flags::ADMIN.union(Flags::NOSCRIPT)).reach(Reach::OneNode)
    }

    /// A write that is allowed when memory is full, since it adds little or nothing.
    pub const fn even_when_full(mut self) -> Self {
        self.spec.flags = self.spec.flags.difference(Flags::DENYOOM);
        self
    }

    /// The same for one whose little can add up to any amount. See [`Flags::GROWS`].
    pub const fn grows_even_when_full(self) -> Self {
        self.even_when_full().with(Flags::GROWS)
    }
}
