//! Finds a request's command by name.

use picket_protocol::resp::Args;

use crate::{Action, Error, Family, Flags, Group, Outcome, Spec, printable};

const BUCKETS: usize = 2048;

/// Numbers every command and subcommand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandId(u32);

impl CommandId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Resolved {
    pub command: &'static Spec,
    pub id: CommandId,
    /// How many words name it: two for a subcommand.
    pub name_words: u32,
}

impl Resolved {
    /// Whether every request that starts with the same word resolves to it.
    #[inline]
    pub fn is_named_by_one_word(self) -> bool {
        self.name_words == 1 && !self.command.has_subcommands()
    }
}

pub struct Listing {
    pub resolved: Resolved,
    /// Such as `get` or `object|encoding`.
    pub full_name: String,
    pub group: Group,
}

pub struct CommandTable {
    /// Each container is followed by its subcommands.
    listings: Vec<Listing>,
    by_name: Box<[Option<Resolved>; BUCKETS]>,
}

impl Default for CommandTable {
    fn default() -> Self {
        Self { listings: Vec::new(), by_name: Box::new([None; BUCKETS]) }
    }
}

impl CommandTable {
    /// Lists the family's commands. Returns what each does, in the order of their ids.
    pub fn add<H: Copy>(&mut self, family: &Family<H>) -> Vec<Action<H>> {
        let mut actions = Vec::new();
        for command in family.commands {
            let name = command.spec.name;
            let bucket = self.bucket(name.as_bytes());
            assert!(self.by_name[bucket].is_none(), "{name} is declared twice");
            self.by_name[bucket] = Some(self.list(&command.spec, name.to_owned(), family.group, 1));
            actions.push(command.action);
            for subcommand in command.subcommands {
                self.list(&subcommand.spec, format!("{name}|{}", subcommand.spec.name), family.group, 2);
                actions.push(subcommand.action);
            }
        }
        actions
    }

    /// Goes down to the subcommand, if the request names one. The arity is not checked.
    #[inline]
    pub fn resolve(&self, request: Args) -> Option<Resolved> {
        let found = self.by_name[self.bucket(request.at(0))]?;
        match request.get(1) {
            Some(word) if found.command.has_subcommands() => self.subcommand(found.id, word),
            _ => Some(found),
        }
    }

    /// The same, among the commands that clients know.
    #[inline]
    pub fn resolve_public(&self, request: Args) -> Option<Resolved> {
        self.resolve(request).filter(|found| !found.command.flags.contains(Flags::INTERNAL))
    }

    /// `None` if the request has no key, or is no command.
    pub fn first_key<'a>(&self, request: Args<'a>) -> Option<&'a [u8]> {
        self.resolve(request).filter(|found| found.command.accepts(request.len()))?.command.keys.first(request)
    }

    /// What to tell a client whose request did not resolve.
    pub fn unknown(&self, request: Args) -> Error {
        let name = printable(request.at(0));
        let is_container = self.find(request.at(0)).is_some_and(|found| found.resolved.command.has_subcommands());
        if is_container && let Some(word) = request.get(1) {
            let subcommand = printable(word);
            let name = name.to_uppercase();
            return format!("ERR unknown subcommand '{subcommand}'. Try {name} HELP.").into();
        }
        let mut quoted = String::new();
        for word in request.from(1) {
            let Some(room @ 1..) = 128_usize.checked_sub(quoted.len()) else { break };
            quoted += &format!("'{}' ", printable(&word[..word.len().min(room)]));
        }
        let error = format!("ERR unknown command '{name}'");
        if quoted.is_empty() {
            return error.into();
        }
        let text = format!("{error}, with args beginning with: {quoted}");
        Error::from(error).reworded(text)
    }

    /// The command that a client may run by this request, with its arity checked.
    pub fn resolve_checked(&self, request: Args) -> Outcome<Resolved> {
        match self.resolve_public(request) {
            None => Err(self.unknown(request)),
            Some(found) if found.command.accepts(request.len()) => Ok(found),
            Some(found) => Err(Error::ARITY.text(self.full_name(found.id)).into_owned().into()),
        }
    }

    /// By its full name, in any letter case.
    pub fn find(&self, full_name: &[u8]) -> Option<&Listing> {
        self.iter().find(|listing| listing.full_name.as_bytes().eq_ignore_ascii_case(full_name))
    }

    pub fn get(&self, id: CommandId) -> &Listing {
        &self.listings[id.index()]
    }

    pub fn full_name(&self, id: CommandId) -> &str {
        &self.get(id).full_name
    }

    /// Every command and subcommand that clients know.
    pub fn iter(&self) -> impl Iterator<Item = &Listing> + Clone {
        self.listings.iter().filter(|listing| !listing.resolved.command.flags.contains(Flags::INTERNAL))
    }

    pub fn subcommands(&self, id: CommandId) -> &[Listing] {
        &self.listings[id.index() + 1..][..self.get(id).resolved.command.subcommand_count]
    }

    /// One more than the highest id.
    pub fn id_count(&self) -> usize {
        self.listings.len()
    }

    fn subcommand(&self, id: CommandId, word: &[u8]) -> Option<Resolved> {
        self.subcommands(id).iter().map(|listing| listing.resolved).find(|found| is_named(found.command, word))
    }

    fn list(&mut self, command: &'static Spec, full_name: String, group: Group, name_words: u32) -> Resolved {
        let resolved = Resolved { command, id: CommandId(self.listings.len() as u32), name_words };
        self.listings.push(Listing { resolved, full_name, group });
        resolved
    }

    /// The bucket that holds `name`, or the empty one where it would go.
    #[inline]
    fn bucket(&self, name: &[u8]) -> usize {
        let hash = name.iter().take(24).fold(0_usize, |hash, byte| hash.wrapping_mul(31) ^ usize::from(byte | 0x20));
        let mut bucket = hash % BUCKETS;
        while self.by_name[bucket].is_some_and(|found| !is_named(found.command, name)) {
            bucket = (bucket + 1) % BUCKETS;
        }
        bucket
    }
}

#[inline]
fn is_named(command: &Spec, word: &[u8]) -> bool {
    command.name.len() == word.len()
        && command.name.bytes().zip(word).all(|(own, byte)| own == byte.to_ascii_lowercase())
}

impl Listing {
    /// Its ACL categories, without their `@`.
    pub fn categories(&self) -> impl Iterator<Item = &'static str> + use<> {
        let Spec { flags, subjects, .. } = *self.resolved.command;
        let is_data = self.group != Group::Scripting;
        [
            self.group.names().1.filter(|_| subjects.is_empty()),
            (flags.contains(Flags::READONLY) && is_data).then_some("read"),
            flags.contains(Flags::WRITE).then_some("write"),
            flags.contains(Flags::ADMIN).then_some("admin"),
            Some(if flags.contains(Flags::FAST) { "fast" } else { "slow" }),
            flags.contains(Flags::BLOCKING).then_some("blocking"),
            flags.intersects(Flags::ADMIN | Flags::DANGEROUS).then_some("dangerous"),
        ]
        .into_iter()
        .flatten()
        .chain(subjects.iter().copied())
    }
}
