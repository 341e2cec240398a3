//! One user: how it logs in, and its selectors.

use picket_commands::{CommandTable, Flags, Resolved, printable};
use picket_protocol::resp::Args;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::DEFAULT;
use super::needs::Needs;
use super::selector::{Denial, Problem, SYNTAX, Selector, is_one_word};
use crate::clients::Client;
use crate::clients::pubsub::Topic;

pub type Hash = [u8; 32];

#[derive(Clone, PartialEq, Eq)]
pub struct User {
    pub name: Vec<u8>,
    is_on: bool,
    /// Any password will do.
    has_no_password: bool,
    pub passwords: Vec<Hash>,
    /// Only remembered: every payload is checked.
    skips_sanitizing: bool,
    /// The first is the one that rules outside parentheses change.
    pub selectors: Vec<Selector>,
}

/// What rules are read against.
#[derive(Clone, Copy)]
pub struct Vocabulary<'a> {
    pub commands: &'a CommandTable,
    /// Whether a new selector starts with every channel.
    pub all_channels: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BadRule {
    #[error("Usernames can't contain spaces or null characters")]
    Name,
    #[error("Unmatched parenthesis in acl selector starting at '{0}'.")]
    Unclosed(String),
    #[error("Error in ACL SETUSER modifier '{0}': {1}")]
    Modifier(String, Problem),
}

pub fn hash(password: &[u8]) -> Hash {
    Sha256::digest(password).into()
}

impl User {
    /// One that cannot log in, and may do nothing.
    pub(super) fn new(name: &[u8], vocabulary: Vocabulary) -> Result<Self, BadRule> {
        if !is_one_word(name) {
            return Err(BadRule::Name);
        }
        let selectors = vec![Selector::new(vocabulary.commands, vocabulary.all_channels)];
        let name = name.to_vec();
        Ok(Self {
            name,
            is_on: false,
            has_no_password: false,
            passwords: Vec::new(),
            skips_sanitizing: false,
            selectors,
        })
    }

    pub(super) fn open_default(commands: &CommandTable) -> Self {
        let vocabulary = Vocabulary { commands, all_channels: true };
        let rules = ["on", "nopass", "~*", "+@all"];
        let user = Self::new(DEFAULT, vocabulary).and_then(|user| user.with(rules.map(str::as_bytes), vocabulary));
        user.expect("these rules are valid")
    }

    pub fn has_no_password(&self) -> bool {
        self.has_no_password
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_on && self.has_no_password
    }

    pub(super) fn accepts(&self, password: &Hash) -> bool {
        let is_known = self.passwords.iter().fold(Choice::from(0), |found, known| found | known.ct_eq(password));
        self.is_on && (self.has_no_password || is_known.into())
    }

    /// Makes this its only password. An empty one stands for none.
    pub(super) fn require(&mut self, password: &[u8]) {
        self.has_no_password = password.is_empty();
        self.passwords = (!password.is_empty()).then(|| hash(password)).into_iter().collect();
    }

    /// The same permissions, for those who can log in as `other`.
    pub(super) fn with_login_of(&self, other: &Self) -> Self {
        Self { selectors: self.selectors.clone(), ..other.clone() }
    }

    pub(super) fn may_do_everything(&self) -> bool {
        self.selectors.iter().any(Selector::allows_everything)
    }

    pub(super) fn check(&self, resolved: Resolved, needs: Needs, request: Args) -> Result<(), Denial> {
        if resolved.command.flags.contains(Flags::NO_AUTH) {
            return Ok(());
        }
        let mut worst = Denial::Command;
        for selector in &self.selectors {
            let Err(denial) = selector.check(resolved, needs, request) else { return Ok(()) };
            worst = worst.max(denial);
        }
        Err(worst)
    }

    pub(super) fn may_keep_subscriptions(&self, client: &Client) -> bool {
        let may_hear = |topic, allows: fn(&Selector, &[u8]) -> bool| {
            client.subscribed_to(topic).all(|name| self.selectors.iter().any(|selector| allows(selector, name)))
        };
        may_hear(Topic::Channel, Selector::allows_channel)
            && may_hear(Topic::Shard, Selector::allows_channel)
            && may_hear(Topic::Pattern, Selector::allows_pattern)
    }

    /// A selector in parentheses may be one word, or spread over several.
    pub(super) fn with<'a>(
        mut self,
        words: impl IntoIterator<Item = &'a [u8]>,
        vocabulary: Vocabulary,
    ) -> Result<Self, BadRule> {
        let mut words = words.into_iter();
        while let Some(first) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                rule.push(b' ');
                rule.extend(words.next().ok_or_else(|| BadRule::Unclosed(printable(first).into_owned()))?);
            }
            self.apply(&rule, vocabulary)
                .map_err(|problem| BadRule::Modifier(printable(&rule).into_owned(), problem))?;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], vocabulary: Vocabulary) -> Result<(), Problem> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"", _) => {}
            (word @ (b"on" | b"off"), _) => self.is_on = word == b"on",
            (word @ (b"sanitize-payload" | b"skip-sanitize-payload"), _) => {
                self.skips_sanitizing = word.starts_with(b"skip")
            }
            (word @ (b"nopass" | b"resetpass"), _) => {
                (self.has_no_password, self.passwords) = (word == b"nopass", Vec::new())
            }
            (b"clearselectors", _) => self.selectors.truncate(1),
            (b"reset", _) => *self = Self::new(&self.name, vocabulary).map_err(|_| SYNTAX)?,
            (_, [b'>', password @ ..]) => self.add_password(hash(password)),
            (_, [b'#', digits @ ..]) => self.add_password(parse_hash(digits)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash(password))?,
            (_, [b'!', digits @ ..]) => self.remove_password(parse_hash(digits)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let mut selector = Selector::new(vocabulary.commands, vocabulary.all_channels);
                words(rules).try_for_each(|rule| selector.apply(rule, vocabulary.commands))?;
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, vocabulary.commands)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.has_no_password = false;
        self.passwords.extend(Some(hash).filter(|hash| !self.passwords.contains(hash)));
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), Problem> {
        let index = self.passwords.iter().position(|known| *known == hash);
        self.passwords.remove(index.ok_or("The password you are trying to remove from the user does not exist")?);
        Ok(())
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let payloads = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        let flags =
            [Some(if self.is_on { "on" } else { "off" }), self.has_no_password.then_some("nopass"), Some(payloads)];
        flags.into_iter().flatten().collect()
    }

    /// The line of an ACL file that gives this user. It holds no password, only their hashes.
    pub fn describe(&self) -> Vec<u8> {
        let mut parts = vec![b"user".to_vec(), self.name.clone(), self.flags().join(" ").into_bytes()];
        parts.extend(self.passwords.iter().map(|hash| format!("#{}", hex::encode(hash)).into_bytes()));
        parts.push(self.selectors[0].describe());
        parts.extend(self.selectors[1..].iter().map(|selector| [b"(", &selector.describe()[..], b")"].concat()));
        parts.join(&b' ')
    }
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn parse_hash(digits: &[u8]) -> Result<Hash, Problem> {
    let mut hash = Hash::default();
    let is_valid = hex::decode_to_slice(digits, &mut hash).is_ok() && !digits.iter().any(u8::is_ascii_uppercase);
    is_valid
        .then_some(hash)
        .ok_or("The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters")
}
