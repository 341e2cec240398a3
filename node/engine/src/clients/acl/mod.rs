//! Users, and what each may do. A client whose user may do everything is never looked up here.

mod file;
pub(crate) mod log;
mod needs;
pub(crate) mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use file::split_lines;
pub use file::{InvalidUsers, default_user_line};
use picket_commands::{CommandTable, Resolved};
use picket_protocol::resp::Args;
pub(crate) use user::{BadRule, User};

use self::log::Log;
use self::needs::Needs;
use self::selector::Denial;
use self::user::Vocabulary;
use super::{Client, Clients};

pub(crate) const DEFAULT: &[u8] = b"default";

type Users = BTreeMap<Vec<u8>, Arc<User>>;

pub struct Acl {
    commands: Arc<CommandTable>,
    /// Those of this node. They hide the cluster's of the same name.
    own: Users,
    shared: Users,
    /// The default user, for as long as nobody has described another.
    open_default: Arc<User>,
    /// The default user that is in force. See [`Acl::resolve_default`].
    default: Arc<User>,
    /// By command id.
    needs: Vec<Needs>,
    /// The setting `acl-pubsub-default`: whether a new user may use every channel.
    pub(crate) grants_channels: bool,
    pub(crate) log: Log,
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
    pub(crate) fn new(commands: Arc<CommandTable>) -> Self {
        let open_default = Arc::new(User::open_default(&commands));
        Self {
            own: Users::new(),
            shared: Users::new(),
            default: open_default.clone(),
            open_default,
            needs: Needs::of_all(&commands),
            commands,
            grants_channels: false,
            log: Log::default(),
        }
    }

    pub(crate) fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        if name == DEFAULT { Some(&self.default) } else { self.own.get(name).or_else(|| self.shared.get(name)) }
    }

    pub(crate) fn default_user(&self) -> &Arc<User> {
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
    pub(crate) fn users(&self) -> Vec<&Arc<User>> {
        let all = self.shared.values().chain(self.own.values()).chain([&self.default]);
        all.map(|user| (&user.name, user)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub(crate) fn is_own(&self, name: &[u8]) -> bool {
        self.own.contains_key(name)
    }

    /// Whether the user of that name that is in force is the cluster's.
    pub(crate) fn is_shared(&self, name: &[u8]) -> bool {
        self.shared.contains_key(name) && !self.is_own(name)
    }

    /// Adds a user to this node, or changes one. Clients feel this, and each change below, once they are
    /// [bound again](Self::rebind).
    pub(crate) fn set_user(&mut self, name: &[u8], rules: Args) -> Result<(), BadRule> {
        let vocabulary = self.vocabulary();
        let own = if name == DEFAULT { Some(self.own_default()) } else { self.own.get(name) };
        let before = own.map_or_else(|| User::new(name, vocabulary), |user| Ok(User::clone(user)))?;
        let user = before.with(rules, vocabulary)?;
        self.own.insert(name.to_vec(), Arc::new(user));
        Ok(())
    }

    /// Says whether the node had it.
    pub(crate) fn remove_user(&mut self, name: &[u8]) -> bool {
        self.own.remove(name).is_some()
    }

    /// Gives the default user the password of `requirepass`, in place of any others.
    pub(crate) fn require_password(&mut self, password: &[u8]) {
        let mut user = User::clone(self.own_default());
        user.require(password);
        if user == *self.open_default {
            self.own.remove(DEFAULT);
        } else {
            self.own.insert(DEFAULT.to_vec(), Arc::new(user));
        }
    }

    /// The user that rules would make for the whole cluster. It is the same on every node, whatever its settings.
    pub(crate) fn preview(&self, name: &[u8], rules: Args) -> Result<User, BadRule> {
        let vocabulary = Vocabulary { all_channels: false, ..self.vocabulary() };
        User::new(name, vocabulary)?.with(rules, vocabulary)
    }

    /// Binds every client to its user as that is now. Those whose user is gone are closed, and so are subscribers to
    /// channels that they may no longer hear.
    pub(crate) fn rebind(&mut self, clients: &mut Clients) {
        self.resolve_default();
        for client in clients.iter_mut() {
            match self.user(client.user_name()) {
                Some(user) if user.may_keep_subscriptions(client) => {
                    client.login = Login::new(user.clone(), client.login.proof);
                }
                _ => client.close(),
            }
        }
    }

    pub(crate) fn anonymous_access(&self) -> Anonymous {
        match &self.default {
            user if !user.is_open() => Anonymous::ShutOut,
            user if !user.may_do_everything() => Anonymous::Limited,
            _ => Anonymous::Unlimited,
        }
    }

    pub(crate) fn needs_login(&self, client: &Client) -> bool {
        client.login.is_restricted && client.login.proof == Proof::None && !self.default.is_open()
    }

    /// That of a client that has just connected.
    pub(crate) fn first_login(&self) -> Login {
        Login::new(self.default.clone(), if self.default.is_open() { Proof::NotAsked } else { Proof::None })
    }

    /// `None` if the name or the password is wrong.
    pub(crate) fn login(&self, name: &[u8], password: &[u8]) -> Option<Login> {
        // A name that is unknown takes as long as one that is known.
        let hash = user::hash(password);
        let user = self.user(name).filter(|user| user.accepts(&hash))?;
        Some(Login::new(user.clone(), Proof::Password))
    }

    /// Whether this is the login of a user who, in Redis, could open a replication link.
    pub fn may_replicate(&self, name: &[u8], password: &[u8]) -> bool {
        let user = self.login(name, password).and_then(|login| login.user);
        let psync = self.commands.find(b"psync");
        user.zip(psync).is_some_and(|(user, psync)| user.selectors.iter().any(|it| it.allows(psync.resolved.id)))
    }

    #[inline]
    pub(crate) fn check(&self, client: &Client, resolved: Resolved, request: Args) -> Result<(), Denial> {
        match &client.login.user {
            Some(user) if client.login.is_restricted => self.check_user(user, resolved, request),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn check_user(&self, user: &User, resolved: Resolved, request: Args) -> Result<(), Denial> {
        user.check(resolved, self.needs[resolved.id.index()], request)
    }

    fn vocabulary(&self) -> Vocabulary<'_> {
        Vocabulary { commands: &self.commands, all_channels: self.grants_channels }
    }
}
