//! Users as text, a line each: from an ACL file, from the node's configuration, and from the cluster.

use std::sync::Arc;

use picket_protocol::text_file;

use super::selector::SYNTAX;
use super::user::{BadRule, User, Vocabulary, hash, words};
use super::{DEFAULT, Proof, Users};
use crate::command::printable;
use crate::engine::Engine;

/// It never quotes a password.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct InvalidUsers {
    pub line: usize,
    pub problem: String,
}

/// The line for the user that a `requirepass` makes.
pub fn default_user_line(password: &[u8]) -> String {
    format!("user default on #{} ~* &* +@all", hex::encode(hash(password)))
}

impl Engine {
    /// Replaces this node's own users with those of an ACL file, or changes nothing. A default user that the file does
    /// not describe has the password of `requirepass`.
    pub fn load_users(&mut self, text: &[u8]) -> Result<(), InvalidUsers> {
        self.define_users(text_file::lines(text).map(|line| words(line).collect()))
    }

    /// The same from lines that are split into words already.
    pub fn define_users<'a>(&mut self, lines: impl Iterator<Item = Vec<&'a [u8]>>) -> Result<(), InvalidUsers> {
        self.acl.own = self.parse_users(lines)?;
        if self.acl.own.contains_key(DEFAULT) || self.db.settings.requirepass.is_empty() {
            self.note_user_changes();
        } else {
            self.apply_requirepass();
        }
        Ok(())
    }

    /// Replaces the users that the whole cluster has. One whose line is invalid is left out, or shut out if it is the
    /// default user, and the last such fault is returned.
    pub fn share_users<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) -> Result<(), InvalidUsers> {
        let (mut shared, mut outcome) = (Users::new(), Ok(()));
        for line in lines.map(|line| words(line).collect::<Vec<_>>()) {
            let is_default = line.get(1) == Some(&DEFAULT);
            let users = self.parse_users([line].into_iter()).or_else(|fault| {
                outcome = Err(fault);
                self.parse_users(is_default.then(|| vec![&b"user"[..], DEFAULT]).into_iter())
            });
            shared.extend(users?);
        }
        self.acl.shared = shared;
        self.acl.resolve_default();
        if !self.is_open() && self.acl.own_default().is_open() {
            // A node that has not heard from its cluster yet must not be a way in.
            let unasked = self.clients.iter_mut().filter(|client| client.login.proof == Proof::NotAsked);
            unasked.for_each(|client| client.login.proof = Proof::None);
        }
        self.note_user_changes();
        outcome
    }

    pub(super) fn vocabulary(&self) -> Vocabulary<'_> {
        Vocabulary { commands: &self.commands, all_channels: self.db.settings.acl_pubsub_default }
    }

    /// What ACL SAVE writes.
    pub(super) fn own_users_text(&self) -> Vec<u8> {
        self.acl.own.values().flat_map(|user| user.describe().into_iter().chain(*b"\n")).collect()
    }

    fn parse_users<'a>(&self, lines: impl Iterator<Item = Vec<&'a [u8]>>) -> Result<Users, InvalidUsers> {
        let (mut users, vocabulary) = (Users::new(), self.vocabulary());
        for (index, words) in lines.enumerate() {
            let fault = |problem| InvalidUsers { line: index + 1, problem };
            let (name, rules) = match &words[..] {
                [] | [[b'#', ..], ..] => continue,
                _ if words.iter().any(|word| word.contains(&0)) => return Err(fault(text_file::NOT_UTF8.to_owned())),
                [b"user", name, rules @ ..] => (*name, rules),
                _ => return Err(fault("it should start with the word 'user' and a name".to_owned())),
            };
            let user = User::new(name, vocabulary).and_then(|user| user.with(rules.iter().copied(), vocabulary));
            let user = user.map_err(|bad| match bad {
                BadRule::Modifier(rule, problem) if rule.starts_with(['+', '-']) => {
                    fault(format!("'{rule}': {problem}"))
                }
                BadRule::Modifier(_, SYNTAX) => {
                    fault("a word is not a rule; blanks end a password or a pattern".into())
                }
                BadRule::Modifier(_, problem) => fault(problem.to_owned()),
                other => fault(other.to_string()),
            })?;
            if users.insert(name.to_vec(), Arc::new(user)).is_some() {
                return Err(fault(format!("Duplicate user '{}' found", printable(name))));
            }
        }
        Ok(users)
    }
}
