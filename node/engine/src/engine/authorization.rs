//! Holds clients to the ACL: logs them in, checks their commands, and has them feel each change of users at once.

use picket_commands::connection::NEEDS_LOGIN;
use picket_commands::{Error, Flags, Outcome, Resolved};
use picket_protocol::resp::{Args, OwnedArgs};

use super::Engine;
use super::call::Nesting;
use crate::clients::acl::log::{Reason, Subject};
use crate::clients::acl::selector::Denial;
use crate::clients::acl::{InvalidUsers, split_lines};
use crate::clients::{ClientKey, line};

impl Engine {
    /// Replaces this node's own users with those of an ACL file, or changes nothing.
    pub fn load_users(&mut self, text: &[u8]) -> Result<(), InvalidUsers> {
        self.define_users(split_lines(text))
    }

    /// The same from lines that are split into words already.
    pub fn define_users<'a>(&mut self, lines: impl Iterator<Item = Vec<&'a [u8]>>) -> Result<(), InvalidUsers> {
        self.acl.define_users(lines, &self.keyspace.settings.requirepass)?;
        self.note_user_changes();
        Ok(())
    }

    /// Replaces the users that the whole cluster has. Even after an error, the valid ones are in force.
    pub fn share_users<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) -> Result<(), InvalidUsers> {
        let outcome = self.acl.share_users(&mut self.clients, lines);
        self.note_user_changes();
        outcome
    }

    pub fn needs_login(&self, client: ClientKey) -> bool {
        self.acl.needs_login(&self.clients[client])
    }

    /// Gives the client a database that exists, if its user may run SELECT.
    pub(super) fn select(&mut self, client: ClientKey, database: usize) -> Outcome {
        if database != 0 && self.clients[client].login.is_restricted {
            self.authorize_request(client, OwnedArgs::new(["SELECT", &database.to_string()]).args())?;
        }
        self.clients[client].db = database;
        Ok(())
    }

    /// Whether the client's user may send this.
    pub(super) fn authorize_request(&mut self, client: ClientKey, request: Args) -> Outcome {
        let resolved = self.commands.resolve_checked(request)?;
        self.authorize(client, Nesting::TopLevel, resolved, request)
    }

    pub(super) fn note_user_changes(&mut self) {
        self.acl.rebind(&mut self.clients);
        self.reauthorize_waiters();
        self.host.users_have_changed(self.acl.anonymous_access());
    }

    pub(super) fn log_in(&mut self, client: ClientKey, name: &[u8], password: &[u8]) -> Outcome {
        let Some(login) = self.acl.login(name, password) else {
            self.record_refusal(client, Nesting::TopLevel, Reason::Auth, b"AUTH", name);
            return Err(Error::new("WRONGPASS invalid username-password pair or user is disabled."));
        };
        self.clients[client].login = login;
        Ok(())
    }

    /// The checks that depend on who asks.
    #[inline(always)]
    pub(super) fn authorize(
        &mut self,
        client: ClientKey,
        nesting: Nesting,
        resolved: Resolved,
        request: Args,
    ) -> Outcome {
        if !self.clients[client].login.is_restricted || resolved.command.flags.contains(Flags::NO_AUTH) {
            return Ok(());
        }
        self.authorize_restricted(client, nesting, resolved, request)
    }

    #[inline(never)]
    fn authorize_restricted(
        &mut self,
        client: ClientKey,
        nesting: Nesting,
        resolved: Resolved,
        request: Args,
    ) -> Outcome {
        if self.needs_login(client) {
            return Err(NEEDS_LOGIN);
        }
        self.clients[client].last_command = Some(resolved.id);
        self.check_permission(client, nesting, resolved, request).map_err(|denial| match denial {
            Denial::SortOption(_) => format!("ERR {}", self.explain(client, resolved, denial)).into(),
            _ => format!("NOPERM {}", self.explain(client, resolved, denial)).into(),
        })
    }

    #[inline]
    pub(super) fn authorize_in_script(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        self.check_permission(client, Nesting::Script, resolved, request)
            .map_err(|denial| format!("ERR ACL failure in script: {}", self.explain(client, resolved, denial)).into())
    }

    /// For a command that was allowed when it was queued.
    #[inline]
    pub(super) fn authorize_in_exec(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        self.check_permission(client, Nesting::Transaction, resolved, request).map_err(|denial| {
            let reason = match denial {
                Denial::Command => "no permission to execute the command or subcommand",
                Denial::Key(_) | Denial::SortOption(_) => "no permission to touch the specified keys",
                Denial::Channel(_) => "no permission to access one of the channels used as arguments",
            };
            let story = "ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
                         This command is no longer allowed for the following reason";
            format!("NOPERM {story}: {reason}").into()
        })
    }

    #[inline]
    fn check_permission(
        &mut self,
        client: ClientKey,
        nesting: Nesting,
        resolved: Resolved,
        request: Args,
    ) -> Result<(), Denial> {
        let Err(denial) = self.acl.check(&self.clients[client], resolved, request) else { return Ok(()) };
        let commands = self.commands.clone();
        let user = self.clients[client].user_name().to_vec();
        let (reason, object) = match denial {
            Denial::Command | Denial::SortOption(_) => (Reason::Command, commands.full_name(resolved.id).as_bytes()),
            Denial::Key(word) => (Reason::Key, request.at(word)),
            Denial::Channel(word) => (Reason::Channel, request.at(word)),
        };
        self.record_refusal(client, nesting, reason, object, &user);
        Err(denial)
    }

    fn explain(&self, client: ClientKey, resolved: Resolved, denial: Denial) -> String {
        denial.explain(self.clients[client].user_name(), self.commands.full_name(resolved.id), None)
    }

    #[cold]
    fn record_refusal(&mut self, client: ClientKey, nesting: Nesting, reason: Reason, object: &[u8], user: &[u8]) {
        let client = &self.clients[client];
        let context = match nesting {
            Nesting::Script => "lua",
            Nesting::TopLevel | Nesting::Interruption if client.transaction.is_none() => "toplevel",
            _ => "multi",
        };
        let now = self.keyspace.now();
        let line = line::describe([client], &self.commands, now).trim_end().to_owned();
        let subject = Subject::new(reason, context, object, user);
        self.acl.log.record(subject, line, now, self.keyspace.settings.acllog_max_len);
        self.stats.refusals[reason as usize] += 1;
    }
}
