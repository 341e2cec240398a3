//! One client's way to the shards: its login, its database, and the loops that follow a slot wherever it goes.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use picket_protocol::gateway::{Bounce, ShardEntry, Terms};
use picket_protocol::resp::{Args, Reply, Value};
use picket_protocol::slot::Slot;
use picket_protocol::topology::{Address, ShardId};
use picket_runtime::client::ClientError;
use picket_runtime::server::Presence;
use tokio::time::timeout;

use super::dial;
use super::directory::{Directory, Retry};
use super::link::{Link, Tracking};
use super::login::{Login, PATIENCE_WITH_ONE};
use crate::routing::{Answer, Bundle, Failure, LARGE, Map, Stop};

/// Which link a bundle takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Shared,
    /// One that no other client has meanwhile.
    Private,
}

impl Lane {
    pub fn of(bundle: &Bundle) -> Self {
        if bundle.may_block || bundle.requests.len() >= LARGE { Self::Private } else { Self::Shared }
    }
}

pub struct Upstream {
    pub directory: Arc<Directory>,
    pub login: Arc<Login>,
    pub client: Presence,
    pub database: usize,
    /// Those that all its bundles have.
    pub terms: Terms,
    /// Set once nothing more of the client's may run: a node has refused its login, or it left while a request waited.
    pub is_shut_out: bool,
    /// A node tracks the reads of a connection, so a client that caches sends all by links of its own.
    tracked: Option<TrackedLinks>,
}

struct TrackedLinks {
    tracking: Arc<Tracking>,
    links: BTreeMap<ShardId, Link>,
}

impl Upstream {
    pub fn new(directory: Arc<Directory>, login: Arc<Login>, client: Presence) -> Self {
        Self { directory, login, client, database: 0, terms: Terms::empty(), is_shut_out: false, tracked: None }
    }

    /// What all its bundles have in common.
    pub fn template(&self) -> Bundle {
        Bundle { database: self.database, terms: self.terms, ..Bundle::default() }
    }

    pub fn bundle(&self, request: Args, terms: Terms) -> Bundle {
        let requests = Bytes::copy_from_slice(request.encoded());
        Bundle { requests, count: 1, terms: self.terms | terms, ..self.template() }
    }

    pub fn link(&mut self, shard: ShardId, lane: Lane) -> Link {
        match (&mut self.tracked, lane) {
            (None, Lane::Shared) => self.login.shared_link(shard),
            (None, Lane::Private) => self.login.lend_link(shard),
            (Some(TrackedLinks { tracking, links }), _) => {
                let credentials = || self.login.credentials.clone();
                let new = || Link::new(self.directory.clone(), shard, credentials(), Some(tracking.clone()));
                links.entry(shard).or_insert_with(new).clone()
            }
        }
    }

    /// For a link that has answered. One that is dropped in place of this is closed.
    pub fn give_back(&self, link: Link, lane: Lane) {
        if lane == Lane::Private && self.tracked.is_none() {
            self.login.take_back(link);
        }
    }

    /// Starts or stops to track. Says whether any node may have tracked keys for it until now.
    pub fn set_tracking(&mut self, tracking: Option<Arc<Tracking>>) -> bool {
        let tracked = tracking.map(|tracking| TrackedLinks { tracking, links: BTreeMap::new() });
        std::mem::replace(&mut self.tracked, tracked).is_some_and(|old| !old.links.is_empty())
    }

    /// To be called for each failure that the client is told of.
    pub fn note_failure(&mut self, failure: &Failure, requests: usize) {
        self.is_shut_out |= matches!(failure, Failure::Refused(_)) || self.client.has_hung_up();
        self.directory.counters.failed_requests.fetch_add(requests as u64, Relaxed);
    }

    /// Sends a bundle that runs whole or not at all to the owner of `slot`. The answer may be another bounce than
    /// [`Bounce::NotHere`]. With it comes the map that it went by.
    pub async fn send(&mut self, slot: Slot, bundle: Bundle) -> Result<(Answer, Arc<Map>), Failure> {
        let (answer, link, map) = self.send_by(Lane::of(&bundle), slot, &bundle, std::future::pending()).await?;
        self.give_back(link, Lane::of(&bundle));
        Ok((answer, map))
    }

    /// The same, and the caller gets the link. The bundle is withdrawn once `interruption` ends.
    pub async fn send_by(
        &mut self,
        lane: Lane,
        slot: Slot,
        bundle: &Bundle,
        interruption: impl Future<Output = ()>,
    ) -> Result<(Answer, Link, Arc<Map>), Failure> {
        let mut interruption = pin!(interruption.fuse());
        let mut is_withdrawn = false;
        let mut retry = Retry::default();
        loop {
            let map = self.directory.map();
            if let Some(owner) = map.owner(slot) {
                let link = self.link(owner.id, lane);
                let bundle = Bundle { slots_revision: owner.slots_revision, ..bundle.clone() };
                let mut answer = pin!(link.send(bundle, &self.client));
                let answer = loop {
                    tokio::select! {
                        biased;
                        answer = &mut answer => break answer,
                        () = &mut interruption => is_withdrawn = true,
                    }
                    link.withdraw();
                };
                match answer.stop {
                    Some(Stop::Bounced(Bounce::NotHere)) if is_withdrawn => {
                        return Ok((Stop::Bounced(Bounce::Withdrawn).into(), link, map));
                    }
                    Some(Stop::Bounced(Bounce::NotHere)) => self.give_back(link, lane),
                    Some(Stop::Failed(failure)) => return Err(self.failed(failure)),
                    _ => return Ok((answer, link, map)),
                }
            }
            retry.wait(&self.directory, &map, &self.client).await.map_err(|failure| self.failed(failure))?;
        }
    }

    /// The reply to a bundle of one request, which has no terms by which it could be bounced for good.
    pub async fn ask(&mut self, slot: Slot, bundle: Bundle) -> Result<Bytes, Failure> {
        self.send(slot, bundle).await?.0.replies.pop().ok_or(Failure::Down)
    }

    /// The reply to a request that changes nothing, and that so need not wait for a shard that is down.
    pub async fn ask_any_shard(&mut self, bundle: Bundle) -> Result<Bytes, Failure> {
        let map = self.directory.map();
        if let Ok(outcome) = timeout(PATIENCE_WITH_ONE, self.ask(map.any_served_slot(), bundle.clone())).await {
            return outcome;
        }
        let ask = |shard: &ShardEntry| {
            let answer = self.link(shard.id, Lane::Shared).send(bundle.clone(), &self.client);
            Box::pin(answer.map(|mut answer| answer.replies.pop().ok_or(Failure::Down)))
        };
        let questions: Vec<_> = map.shards.iter().map(ask).collect();
        if questions.is_empty() {
            return self.ask(map.any_served_slot(), bundle).await;
        }
        select_ok(questions).await.map(|(reply, _)| reply).map_err(|failure| self.failed(failure))
    }

    /// Has every shard answer a bundle of one request.
    ///
    /// With [`Terms::CHECKS_SLOTS`], all answer under the same division of the slots, so that each slot is met exactly once.
    /// If a move comes between them, all are asked again.
    pub async fn ask_every_shard(&mut self, bundle: &Bundle) -> Result<Vec<Bytes>, Failure> {
        let lane = Lane::of(bundle);
        let mut replies = BTreeMap::new();
        let mut retry = Retry::default();
        loop {
            let map = self.directory.map();
            let missing = map.shards.iter().filter(|shard| !replies.contains_key(&shard.id));
            let ask = |shard: &ShardEntry| {
                let link = self.link(shard.id, lane);
                let answer = link.send(Bundle { slots_revision: shard.slots_revision, ..bundle.clone() }, &self.client);
                answer.map(|answer| (link, answer))
            };
            let questions: Vec<_> = missing.map(ask).collect();
            let mut outcome = Ok(());
            for (link, mut answer) in join_all(questions).await {
                replies.extend(answer.replies.pop().map(|reply| (link.shard, reply)));
                if let Some(Stop::Failed(failure)) = answer.stop {
                    outcome = Err(failure);
                }
                self.give_back(link, lane);
            }
            if outcome.is_ok() {
                if !map.shards.is_empty() && map.shards.iter().all(|shard| replies.contains_key(&shard.id)) {
                    return Ok(replies.into_values().collect());
                }
                outcome = retry.wait(&self.directory, &map, &self.client).await;
            }
            match outcome {
                Err(Failure::Down) if bundle.terms.contains(Terms::MAY_WRITE) && !replies.is_empty() => {
                    return Err(self.failed(Failure::Uncertain));
                }
                Err(failure) => return Err(self.failed(failure)),
                Ok(()) if bundle.terms.contains(Terms::CHECKS_SLOTS) => replies.clear(),
                Ok(()) => {}
            }
        }
    }

    /// The replies of those shards that answer within `patience`.
    pub async fn ask_shards_that_answer(&mut self, bundle: &Bundle, patience: Duration) -> Vec<Bytes> {
        let map = self.directory.map();
        let ask = |shard: &ShardEntry| {
            timeout(patience, self.link(shard.id, Lane::Shared).send(bundle.clone(), &self.client))
        };
        let questions: Vec<_> = map.shards.iter().filter(|shard| shard.has_primary).map(ask).collect();
        join_all(questions).await.into_iter().filter_map(|answer| answer.ok()?.replies.pop()).collect()
    }

    /// Has every node that is not down answer a request with a status or a number, on a connection of its own.
    pub async fn ask_every_node(&self, request: Args<'_>) -> Vec<Bytes> {
        let map = self.directory.map();
        let primaries = map.shards.iter().filter(|shard| shard.has_primary).map(|shard| &shard.primary);
        let nodes = primaries.chain(map.shards.iter().flat_map(|shard| &shard.replicas));
        let words: Vec<_> = request.collect();
        let questions: Vec<_> = nodes.map(|node| self.ask_node(node, &words)).collect();
        join_all(questions).await
    }

    async fn ask_node(&self, node: &Address, words: &[&[u8]]) -> Bytes {
        let call = async { dial::dial(node, self.login.credentials.as_ref()).await?.call(words).await };
        let mut reply = Reply::default();
        match timeout(self.directory.timeout, call).await.unwrap_or_else(|elapsed| Err(ClientError::Io(elapsed.into())))
        {
            Ok(Value::Integer(number)) => reply.integer(number),
            Ok(status) => reply.status(status.to_string()),
            Err(ClientError::Refused(error)) => reply.error(error),
            Err(error) => {
                reply.error(format!("ERR {node} did not answer, though other nodes may have obeyed: {error}"))
            }
        }
        reply.into_vec().into()
    }

    fn failed(&mut self, failure: Failure) -> Failure {
        self.note_failure(&failure, 1);
        failure
    }
}
