//! One set of permissions: commands, keys and channels. A user may do what any one of its selectors allows whole.

use picket_commands::{CommandId, CommandTable, Listing, Resolved, printable};
use picket_protocol::glob;
use picket_protocol::resp::Args;

use super::needs::{Access, Needs, sort_lookup};

pub const CATEGORIES: [&str; 22] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "bloom",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
];

/// What is wrong with a rule.
pub type Problem = &'static str;

pub const SYNTAX: Problem = "Syntax error";
const UNKNOWN: Problem = "Unknown command or category name in ACL";

/// Why a request is not allowed, from the least telling to the most. A number is the position of the word at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    SortOption(&'static str),
    Channel(usize),
}

impl Denial {
    /// The key or the channel is named only if the request is given.
    pub fn explain(self, user: &[u8], command: &str, request: Option<Args>) -> String {
        let user = printable(user);
        let (word, what) = match self {
            Self::Command => return format!("User {user} has no permissions to run the '{command}' command"),
            Self::SortOption(option) => {
                return format!("{option} option of SORT denied due to insufficient ACL permissions.");
            }
            Self::Key(word) => (word, "key"),
            Self::Channel(word) => (word, "channel"),
        };
        match request {
            Some(request) => {
                format!("User {user} has no permissions to access the '{}' {what}", printable(&request[word]))
            }
            None => format!("No permissions to access a {what}"),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Selector {
    /// By command id.
    allowed: Vec<bool>,
    /// Commands that are allowed only with this first argument, as by `+select|0`.
    first_arguments: Vec<(CommandId, String)>,
    /// The rules that led to those two. The first is `+@all` or `-@all`.
    command_rules: Vec<String>,
    keys: Vec<(Vec<u8>, Access)>,
    channels: Vec<Vec<u8>>,
}

impl Selector {
    pub fn new(commands: &CommandTable, all_channels: bool) -> Self {
        Self {
            allowed: vec![false; commands.id_count()],
            first_arguments: Vec::new(),
            command_rules: vec!["-@all".to_owned()],
            keys: Vec::new(),
            channels: all_channels.then(|| b"*".to_vec()).into_iter().collect(),
        }
    }

    pub fn allows_everything(&self) -> bool {
        self.has_all_keys() && self.has_all_channels() && !self.allowed.contains(&false)
    }

    pub fn allows(&self, command: CommandId) -> bool {
        self.allowed[command.index()]
    }

    fn has_all_keys(&self) -> bool {
        matches!(&self.keys[..], [(pattern, access)] if pattern == b"*" && access.is_all())
    }

    fn has_all_channels(&self) -> bool {
        self.channels == [b"*"]
    }

    pub fn check(&self, resolved: Resolved, needs: Needs, request: Args) -> Result<(), Denial> {
        let is_first = |word: &str| request.get(1).is_some_and(|first| first.eq_ignore_ascii_case(word.as_bytes()));
        if !self.allows(resolved.id)
            && !self.first_arguments.iter().any(|(id, word)| *id == resolved.id && is_first(word))
        {
            return Err(Denial::Command);
        }
        if let Some([first, other]) = needs.of_keys(request) {
            let mut words = resolved.command.keys.positions(request);
            let lowest = words.clone().min();
            let needed = |word| if Some(word) == lowest { first } else { other };
            words.find(|&word| !self.allows_key(&request[word], needed(word))).map(Denial::Key).map_or(Ok(()), Err)?;
        }
        let reads_all = || self.keys.iter().any(|(pattern, access)| pattern == b"*" && access.contains(Access::READ));
        let denial = match needs {
            Needs::Sort if !reads_all() => sort_lookup(request).map(Denial::SortOption),
            Needs::Channels(count) => {
                (1..request.len()).take(count).find(|&word| !self.allows_channel(&request[word])).map(Denial::Channel)
            }
            Needs::Patterns => {
                (1..request.len()).find(|&word| !self.allows_pattern(&request[word])).map(Denial::Channel)
            }
            _ => None,
        };
        denial.map_or(Ok(()), Err)
    }

    fn allows_key(&self, key: &[u8], needed: Access) -> bool {
        self.keys.iter().any(|(pattern, access)| access.contains(needed) && glob::matches(pattern, key))
    }

    pub fn allows_channel(&self, channel: &[u8]) -> bool {
        self.channels.iter().any(|pattern| glob::matches(pattern, channel))
    }

    /// A client may subscribe only to the very patterns that it was given.
    pub fn allows_pattern(&self, pattern: &[u8]) -> bool {
        self.has_all_channels() || self.channels.iter().any(|given| given == pattern)
    }

    pub fn apply(&mut self, rule: &[u8], commands: &CommandTable) -> Result<(), Problem> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"allkeys" | b"~*", _) => self.keys = vec![(b"*".to_vec(), Access::all())],
            (b"resetkeys", _) => self.keys.clear(),
            (b"allchannels" | b"&*", _) => self.channels = vec![b"*".to_vec()],
            (b"resetchannels", _) => self.channels.clear(),
            (b"allcommands" | b"+@all", _) => self.reset_commands(true),
            (b"nocommands" | b"-@all", _) => self.reset_commands(false),
            (lower @ [b'+' | b'-', ..], _) => {
                self.apply_to_commands(str::from_utf8(lower).map_err(|_| UNKNOWN)?, commands)?
            }
            (_, [b'~', pattern @ ..]) => self.add_keys(pattern, Access::all())?,
            (lower @ [b'%', ..], _) => {
                let tilde = memchr::memchr(b'~', rule).ok_or(SYNTAX)?;
                let access = match &lower[1..tilde] {
                    b"r" => Access::READ,
                    b"w" => Access::WRITE,
                    b"rw" | b"wr" => Access::all(),
                    _ => return Err(SYNTAX),
                };
                self.add_keys(&rule[tilde + 1..], access)?;
            }
            (_, [b'&', ..]) if self.has_all_channels() => {
                return Err(
                    "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
                            have any effect. Try 'resetchannels' to start with an empty list of channels",
                );
            }
            (_, [b'&', pattern @ ..]) if is_one_word(pattern) => {
                self.channels.extend(Some(pattern.to_vec()).filter(|pattern| !self.channels.contains(pattern)));
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, pattern: &[u8], access: Access) -> Result<(), Problem> {
        if self.has_all_keys() {
            return Err(
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any \
                        effect. Try 'resetkeys' to start with an empty list of patterns",
            );
        }
        match self.keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, known)) => *known |= access,
            None if is_one_word(pattern) => self.keys.push((pattern.to_vec(), access)),
            None => return Err(SYNTAX),
        }
        // Otherwise it would print as rules that cannot be read back.
        if self.keys.contains(&(b"*".to_vec(), Access::all())) {
            self.keys.retain(|(pattern, _)| pattern == b"*");
        }
        Ok(())
    }

    fn reset_commands(&mut self, is_allowed: bool) {
        self.allowed.fill(is_allowed);
        self.first_arguments.clear();
        self.command_rules = vec![if is_allowed { "+@all" } else { "-@all" }.to_owned()];
    }

    fn apply_to_commands(&mut self, rule: &str, commands: &CommandTable) -> Result<(), Problem> {
        let is_allowed = rule.starts_with('+');
        let name = &rule[1..];
        let is_within =
            |inner: &str| inner.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'));
        let covers = |listing: &&Listing| match name.strip_prefix('@') {
            Some(category) => listing.categories().any(|own| own == category),
            None => is_within(&listing.full_name),
        };
        let is_category = name.strip_prefix('@').is_some_and(|category| CATEGORIES.contains(&category));
        if !is_category && commands.find(name.as_bytes()).is_none() {
            let (command, word) = name.rsplit_once('|').filter(|_| is_allowed).ok_or(UNKNOWN)?;
            match commands.find(command.as_bytes()).ok_or(UNKNOWN)?.resolved {
                resolved if resolved.name_words > 1 => {
                    return Err("Allowing first-arg of a subcommand is not supported");
                }
                _ if word.is_empty() || !is_one_word(word.as_bytes()) => return Err(SYNTAX),
                resolved if resolved.command.has_subcommands() => return Err(UNKNOWN),
                resolved => self.first_arguments.push((resolved.id, word.to_owned())),
            }
        }
        for id in commands.iter().filter(covers).map(|listing| listing.resolved.id) {
            self.allowed[id.index()] = is_allowed;
            self.first_arguments.retain(|(other, _)| *other != id);
        }
        self.command_rules.retain(|earlier| !is_within(&earlier[1..]));
        self.command_rules.push(rule.to_owned());
        Ok(())
    }

    /// Its commands, keys and channels, each as the rules that give them.
    pub fn parts(&self) -> [Vec<u8>; 3] {
        let prefix = |access: Access| match access {
            Access::READ => &b"%R~"[..],
            Access::WRITE => b"%W~",
            _ => b"~",
        };
        let keys: Vec<_> = self.keys.iter().map(|(pattern, access)| [prefix(*access), pattern].concat()).collect();
        let channels: Vec<_> = self.channels.iter().map(|pattern| [&b"&"[..], pattern].concat()).collect();
        [self.command_rules.join(" ").into_bytes(), keys.join(&b' '), channels.join(&b' ')]
    }

    /// Rules that make this selector out of a new one.
    pub fn describe(&self) -> Vec<u8> {
        let [commands, keys, channels] = self.parts();
        let reset: &[u8] = if self.has_all_channels() { b"" } else { b"resetchannels" };
        [&keys, reset, &channels, &commands].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&b' ')
    }
}

/// Names and patterns are written on one line with blanks between them.
pub fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || b"\0\x0b".contains(byte))
}
