//! Users as text, a line each: from an ACL file, from the node's configuration, and from the cluster.

use std::sync::Arc;

use picket_commands::printable;
use picket_protocol::text_file;

use super::selector::SYNTAX;
use super::user::{BadRule, User, hash, words};
use super::{Acl, DEFAULT, Proof, Users};
use crate::clients::Clients;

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

/// The words of each line of an ACL file.
pub(crate) fn split_lines(text: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    text_file::lines(text).map(|line| words(line).collect())
}

impl Acl {
    /// Replaces this node's own users with those of `lines`, or changes nothing. A default user that they do not
    /// describe has the password `requirepass`.
    pub(crate) fn define_users<'a>(
        &mut self,
        lines: impl Iterator<Item = Vec<&'a [u8]>>,
        requirepass: &[u8],
    ) -> Result<(), InvalidUsers> {
        self.own = self.parse_users(lines)?;
        if !self.is_own(DEFAULT) && !requirepass.is_empty() {
            self.require_password(requirepass);
        }
        Ok(())
    }

    /// Replaces the users that the whole cluster has. One whose line is invalid is left out, or shut out if it is the
    /// default user, and the last such fault is returned.
    pub(crate) fn share_users<'a>(
        &mut self,
        clients: &mut Clients,
        lines: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), InvalidUsers> {
        let mut shared = Users::new();
        let mut outcome = Ok(());
        for line in lines.map(|line| words(line).collect::<Vec<_>>()) {
            let is_default = line.get(1) == Some(&DEFAULT);
            let users = self.parse_users([line].into_iter()).or_else(|fault| {
                outcome = Err(fault);
                self.parse_users(is_default.then(|| vec![&b"user"[..], DEFAULT]).into_iter())
            });
            shared.extend(users?);
        }
        self.shared = shared;
        self.resolve_default();
        if !self.default.is_open() && self.own_default().is_open() {
            // A node that has not heard from its cluster yet must not be a way in.
            let unasked = clients.iter_mut().filter(|client| client.login.proof == Proof::NotAsked);
            unasked.for_each(|client| client.login.proof = Proof::None);
        }
        outcome
    }

    /// What ACL SAVE writes.
    pub(crate) fn own_users_text(&self) -> Vec<u8> {
        self.own.values().flat_map(|user| user.describe().into_iter().chain(*b"\n")).collect()
    }

    fn parse_users<'a>(&self, lines: impl Iterator<Item = Vec<&'a [u8]>>) -> Result<Users, InvalidUsers> {
        let mut users = Users::new();
        let vocabulary = self.vocabulary();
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
