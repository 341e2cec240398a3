//! Users, and what each may do. A client whose user may do everything is never looked up here.

mod commands;
mod file;
mod log;
mod needs;
mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use commands::FAMILY;
pub use file::{InvalidUsers, default_user_line};
use picket_protocol::resp::Args;
pub use user::User;

use self::log::Log;
use self::needs::Needs;
use self::selector::Denial;
use crate::clients::{Client, ClientKey};
use crate::command::{CommandTable, Error, Flags, Outcome, Resolved};
use crate::engine::Engine;

const DEFAULT: &[u8] = b"default";

type Users = BTreeMap<Vec<u8>, Arc<User>>;

pub(crate) struct Acl {
    /// Those of this node. They hide the cluster's of the same name.
    own: Users,
    shared: Users,
    /// The default user, for as long as nobody has described another.
    open_default: Arc<User>,
    /// The default user that is in force. See [`Acl::resolve_default`].
    default: Arc<User>,
    /// By command id.
    needs: Vec<Needs>,
    log: Log,
}

/// What a client that has not logged in may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anonymous {
    #[default]
    ShutOut,
    Limited,
    Unlimited,
}

/// Who a client is.
#[derive(Default)]
pub(crate) struct Login {
    /// `None` for a log or a primary.
    user: Option<Arc<User>>,
    proof: Proof,
    /// Whether its commands have to be checked.
    pub is_restricted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Proof {
    #[default]
    None,
    /// It came while the default user needed no password.
    NotAsked,
    Password,
}

impl Login {
    fn new(user: Arc<User>, proof: Proof) -> Self {
        Self { is_restricted: proof == Proof::None || !user.may_do_everything(), user: Some(user), proof }
    }
}

impl Client {
    pub fn user_name(&self) -> &[u8] {
        self.login.user.as_ref().map_or(DEFAULT, |user| &user.name)
    }
}

impl Acl {
    pub fn new(commands: &CommandTable) -> Self {
        let open_default = Arc::new(User::open_default(commands));
        Self {
            own: Users::new(),
            shared: Users::new(),
            default: open_default.clone(),
            open_default,
            needs: Needs::of_all(commands),
            log: Log::default(),
        }
    }

    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        if name == DEFAULT { Some(&self.default) } else { self.own.get(name).or_else(|| self.shared.get(name)) }
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.default
    }

    /// The default user as this node alone would have it.
    fn own_default(&self) -> &Arc<User> {
        self.own.get(DEFAULT).unwrap_or(&self.open_default)
    }

    /// The node's own wins, but it is no way into a cluster that is locked: if it needs no password, as in most files
    /// that `ACL SAVE` wrote, it keeps its rules and logs in as the cluster's does.
    fn resolve_default(&mut self) {
        self.default = match (self.own.get(DEFAULT), self.shared.get(DEFAULT)) {
            (Some(own), Some(shared)) if own.is_open() && !shared.is_open() => Arc::new(own.with_login_of(shared)),
            (own, shared) => own.or(shared).unwrap_or(&self.open_default).clone(),
        };
    }

    /// In the order of their names.
    fn users(&self) -> Vec<&Arc<User>> {
        let all = self.shared.values().chain(self.own.values()).chain([&self.default]);
        all.map(|user| (&user.name, user)).collect::<BTreeMap<_, _>>().into_values().collect()
    }
}

impl Engine {
    /// Whether a client can do anything at all without logging in.
    pub fn is_open(&self) -> bool {
        self.acl.default_user().is_open()
    }

    pub fn needs_login(&self, client: ClientKey) -> bool {
        let login = &self.clients[client].login;
        login.is_restricted && login.proof == Proof::None && !self.is_open()
    }

    /// Makes the client one that has just connected.
    pub(crate) fn log_out(&mut self, client: ClientKey) {
        let proof = if self.is_open() { Proof::NotAsked } else { Proof::None };
        self.clients[client].login = Login::new(self.acl.default_user().clone(), proof);
    }

    pub(crate) fn log_in(&mut self, client: ClientKey, name: &[u8], password: &[u8]) -> Outcome {
        // A name that is unknown takes as long as one that is known.
        let hash = user::hash(password);
        let Some(user) = self.acl.user(name).filter(|user| user.accepts(&hash)) else {
            self.record_refusal(client, log::Reason::Auth, b"AUTH", name);
            return Err(Error::new("WRONGPASS invalid username-password pair or user is disabled."));
        };
        self.clients[client].login = Login::new(user.clone(), Proof::Password);
        Ok(())
    }

    /// Whether this is the login of a user who, in Redis, could open a replication link.
    pub fn may_replicate(&self, name: &[u8], password: &[u8]) -> bool {
        let (hash, psync) = (user::hash(password), self.commands.find(b"psync"));
        let user = self.acl.user(name).filter(|user| user.accepts(&hash));
        user.zip(psync).is_some_and(|(user, psync)| user.selectors.iter().any(|it| it.allows(psync.resolved.id)))
    }

    /// The checks that depend on who asks.
    #[inline(always)]
    pub(crate) fn authorize(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        if !self.clients[client].login.is_restricted || resolved.command.flags.contains(Flags::NO_AUTH) {
            return Ok(());
        }
        self.authorize_restricted(client, resolved, request)
    }

    #[inline(never)]
    fn authorize_restricted(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        if self.needs_login(client) {
            return Err(Error::new("NOAUTH Authentication required."));
        }
        self.clients[client].last_command = Some(resolved.id);
        self.check_permission(client, resolved, request).map_err(|denial| match denial {
            Denial::SortOption(_) => format!("ERR {}", self.explain(client, resolved, denial)).into(),
            _ => format!("NOPERM {}", self.explain(client, resolved, denial)).into(),
        })
    }

    #[inline]
    pub(crate) fn authorize_in_script(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        self.check_permission(client, resolved, request)
            .map_err(|denial| format!("ERR ACL failure in script: {}", self.explain(client, resolved, denial)).into())
    }

    /// For a command that was allowed when it was queued.
    #[inline]
    pub(crate) fn authorize_in_exec(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Outcome {
        self.check_permission(client, resolved, request).map_err(|denial| {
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

    /// Only asks: a refusal is not recorded.
    pub(crate) fn permits(&self, client: ClientKey, resolved: Resolved, request: Args) -> bool {
        self.denial(client, resolved, request).is_none()
    }

    #[inline]
    fn denial(&self, client: ClientKey, resolved: Resolved, request: Args) -> Option<Denial> {
        let login = &self.clients[client].login;
        let user = login.user.as_ref().filter(|_| login.is_restricted)?;
        user.check(resolved, self.acl.needs[resolved.id.index()], request).err()
    }

    #[inline]
    fn check_permission(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Result<(), Denial> {
        let Some(denial) = self.denial(client, resolved, request) else { return Ok(()) };
        let (commands, name) = (self.commands.clone(), self.clients[client].user_name().to_vec());
        let (reason, object) = match denial {
            Denial::Command | Denial::SortOption(_) => {
                (log::Reason::Command, commands.full_name(resolved.id).as_bytes())
            }
            Denial::Key(word) => (log::Reason::Key, request.at(word)),
            Denial::Channel(word) => (log::Reason::Channel, request.at(word)),
        };
        self.record_refusal(client, reason, object, &name);
        Err(denial)
    }

    fn explain(&self, client: ClientKey, resolved: Resolved, denial: Denial) -> String {
        denial.explain(self.clients[client].user_name(), self.commands.full_name(resolved.id), None)
    }

    /// Gives the default user the password of `requirepass`, in place of any others.
    pub(crate) fn apply_requirepass(&mut self) {
        let mut user = User::clone(self.acl.own_default());
        user.require(&self.db.settings.requirepass);
        if user == *self.acl.open_default {
            self.acl.own.remove(DEFAULT);
        } else {
            self.acl.own.insert(DEFAULT.to_vec(), Arc::new(user));
        }
        self.note_user_changes();
    }

    /// Binds every client to its user as that is now. Those whose user is gone are closed, and so are subscribers to
    /// channels that they may no longer hear.
    fn note_user_changes(&mut self) {
        self.acl.resolve_default();
        for client in self.clients.iter_mut() {
            match self.acl.user(client.user_name()) {
                Some(user) if user.may_keep_subscriptions(client) => {
                    client.login = Login::new(user.clone(), client.login.proof)
                }
                _ => client.close(),
            }
        }
        self.reauthorize_waiters();
        self.host.users_have_changed(match self.acl.default_user() {
            user if !user.is_open() => Anonymous::ShutOut,
            user if !user.may_do_everything() => Anonymous::Limited,
            _ => Anonymous::Unlimited,
        });
    }
}
