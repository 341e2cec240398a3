//! Logins, and the links that go with each. The gateway knows no users: it logs in to the nodes as its clients do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use picket_commands::connection::NEEDS_LOGIN;
use picket_protocol::resp::encode_command;
use picket_protocol::topology::{Address, ShardId};
use picket_runtime::client::ClientError;
use picket_runtime::server::Presence;
use tokio::time::{Instant, timeout};

use super::dial::{self, Credentials};
use super::directory::{Directory, Retry};
use super::link::Link;
use crate::routing::{Bundle, Failure, Map, Stop, merge};

/// Any user may send this, and learns whether the default user needs no password.
pub const IS_OPEN: [&str; 2] = ["PICKET.SESSION", "ISOPEN"];

/// How long a question that any shard can answer waits for one, before it goes to them all.
pub(super) const PATIENCE_WITH_ONE: Duration = Duration::from_millis(250);
const PATIENCE_WITH_ALL: Duration = Duration::from_secs(1);
/// For so long, clients that have not logged in are turned away with no new question to a node.
const REFUSAL_HOLDS_FOR: Duration = Duration::from_secs(1);

pub struct Logins {
    directory: Arc<Directory>,
    /// `None` stands for clients that have not logged in.
    known: Mutex<HashMap<Option<Credentials>, Arc<Login>>>,
    anonymous_refusal: Mutex<Option<(Instant, Failure)>>,
}

pub struct Login {
    pub credentials: Option<Credentials>,
    directory: Arc<Directory>,
    /// One for each shard, which all clients with this login share.
    shared: Mutex<AHashMap<ShardId, Link>>,
    /// Links that one client had for itself, and has given back.
    spare: Mutex<AHashMap<ShardId, Vec<Link>>>,
}

pub struct Accepted {
    pub login: Arc<Login>,
    /// Whether the nodes would have served the client with no login too.
    pub is_open: bool,
}

impl Logins {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, known: Mutex::default(), anonymous_refusal: Mutex::default() }
    }

    /// What a client has until it has logged in. It must not be used before that.
    pub fn anonymous(&self) -> Arc<Login> {
        self.login(None)
    }

    fn login(&self, credentials: Option<Credentials>) -> Arc<Login> {
        let new = |credentials: &Option<_>| Arc::new(Login::new(self.directory.clone(), credentials.clone()));
        self.known.lock().entry(credentials).or_insert_with_key(new).clone()
    }

    /// A node is asked each time, since a link stays logged in when its password is taken away.
    pub async fn log_in(&self, credentials: Option<Credentials>, client: &Presence) -> Result<Accepted, Failure> {
        if let Some((at, refusal)) = self.anonymous_refusal.lock().as_ref().filter(|_| credentials.is_none())
            && at.elapsed() < REFUSAL_HOLDS_FOR
        {
            return Err(refusal.clone());
        }
        let login = self.login(credentials.clone());
        let verdict = match login.verify(client).await {
            Ok(false) if credentials.is_none() => Err(Failure::Refused(NEEDS_LOGIN.text("").into_owned())),
            verdict => verdict,
        };
        if let Err(refusal @ Failure::Refused(_)) = &verdict {
            self.known.lock().remove(&credentials);
            if credentials.is_none() {
                *self.anonymous_refusal.lock() = Some((Instant::now(), refusal.clone()));
            }
        }
        verdict.map(|is_open| Accepted { login, is_open })
    }

    /// Closes the links that no client has. To be called now and then.
    pub fn close_unused_links(&self) {
        let map = self.directory.map();
        self.known.lock().retain(|_, login| {
            login.spare.lock().clear();
            login.shared.lock().retain(|shard, _| map.shard(*shard).is_some());
            Arc::strong_count(login) > 1
        });
    }
}

impl Login {
    fn new(directory: Arc<Directory>, credentials: Option<Credentials>) -> Self {
        Self { credentials, directory, shared: Mutex::default(), spare: Mutex::default() }
    }

    pub fn user(&self) -> &[u8] {
        self.credentials.as_ref().map_or(b"default", |credentials| &credentials.user)
    }

    pub(super) fn shared_link(&self, shard: ShardId) -> Link {
        self.shared.lock().entry(shard).or_insert_with(|| self.new_link(shard)).clone()
    }

    pub(super) fn lend_link(&self, shard: ShardId) -> Link {
        self.spare.lock().get_mut(&shard).and_then(Vec::pop).unwrap_or_else(|| self.new_link(shard))
    }

    pub(super) fn take_back(&self, link: Link) {
        self.spare.lock().entry(link.shard).or_default().push(link);
    }

    fn new_link(&self, shard: ShardId) -> Link {
        Link::new(self.directory.clone(), shard, self.credentials.clone(), None)
    }

    /// Says whether the default user needs no password.
    async fn verify(&self, client: &Presence) -> Result<bool, Failure> {
        let mut retry = Retry::default();
        loop {
            let map = self.directory.map();
            if let Ok(Some(verdict)) = timeout(PATIENCE_WITH_ONE, self.verify_by_link(&map, client)).await {
                return verdict;
            }
            // That shard may be down, or in a slow script that this very client has come to kill.
            let questions: Vec<_> = map.shards.iter().map(|shard| Box::pin(self.verify_at(&shard.primary))).collect();
            if !questions.is_empty()
                && let Ok(Ok((verdict, _))) = timeout(PATIENCE_WITH_ALL, select_ok(questions)).await
            {
                return verdict;
            }
            retry.wait(&self.directory, &map, client).await?;
        }
    }

    async fn verify_by_link(&self, map: &Map, client: &Presence) -> Option<Result<bool, Failure>> {
        let mut requests = Vec::new();
        if let Some(credentials) = &self.credentials {
            encode_command(&mut requests, credentials.request());
        }
        encode_command(&mut requests, IS_OPEN);
        let count = 1 + usize::from(self.credentials.is_some());
        let link = self.shared_link(map.owner(map.any_served_slot())?.id);
        let answer = link.send(Bundle { requests: requests.into(), count, ..Bundle::default() }, client).await;
        match (answer.stop, answer.replies.iter().find(|reply| merge::is_error(reply))) {
            (Some(Stop::Failed(refusal @ Failure::Refused(_))), _) => Some(Err(refusal)),
            (Some(_), _) => None,
            (None, Some(error)) => Some(Err(Failure::Refused(merge::line(error)))),
            (None, None) => Some(Ok(merge::line(&answer.replies[count - 1]) == "1")),
        }
    }

    async fn verify_at(&self, node: &Address) -> Result<Result<bool, Failure>, ClientError> {
        match async { dial::dial(node, self.credentials.as_ref()).await?.call(&IS_OPEN).await }.await {
            Ok(is_open) => Ok(Ok(is_open.as_integer() == Some(1))),
            Err(ClientError::Refused(error)) if dial::shuts_out(&error) => Ok(Err(Failure::Refused(error))),
            Err(error) => Err(error),
        }
    }
}
