//! Client-side caching. The nodes track the client's own links, and the gateway passes on what they say.

use std::sync::{Arc, Weak};

use picket_commands::connection::{Interest, check_caching, switch};
use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Outcome};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs, Protocol, Reply};

use super::Client;
use super::handle::Handle;
use crate::routing::{Failure, Map, merge};
use crate::shards::{IS_OPEN, Lane, Tracking};

/// Each is repeated on every new connection.
const MOST_REQUESTS: usize = 256;

#[derive(Clone, Default)]
pub struct Tracker {
    /// The id of the client that is told in its place.
    pub redirect: Option<u64>,
    /// Its `CLIENT TRACKING ON` requests so far, without `REDIRECT`, since the nodes do not know the gateway's clients.
    requests: Vec<OwnedArgs>,
    interest: Interest,
}

impl Client {
    pub(super) async fn set_tracking(&mut self, request: Args<'_>) -> Outcome {
        let mut tracker = Tracker { requests: self.tracker.clone().unwrap_or_default().requests, ..Tracker::default() };
        let mut words: Vec<_> = request.take(3).collect();
        let mut options = request.from(3);
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"REDIRECT" => {
                    let id = parse::integer(parse::value(&mut options)?)? as u64;
                    self.gateway
                        .handles
                        .get(id)
                        .ok_or(Error::new("ERR The client ID you want redirect to does not exist"))?;
                    tracker.redirect = Some(id);
                    continue;
                }
                b"PREFIX" => {
                    words.extend([option, parse::value(&mut options)?]);
                    continue;
                }
                b"OPTIN" => tracker.interest = Interest::OptIn,
                b"OPTOUT" => tracker.interest = Interest::OptOut,
                b"BCAST" => tracker.interest = Interest::Broadcast,
                _ => {}
            }
            words.push(option);
        }
        self.break_watch();
        if !switch(&request[2])? {
            self.tracker = None;
            self.upstream.set_tracking(None);
            return self.ok();
        }
        if tracker.requests.len() >= MOST_REQUESTS {
            return Err(Error::new("ERR CLIENT TRACKING ON was sent too often; give all prefixes at once"));
        }
        tracker.requests.push(OwnedArgs::new(words));
        let before = self.tracker.replace(tracker);
        self.restart_tracking();
        if let Err(failure) = self.await_tracking().await {
            // A node has refused the options, and not the login.
            self.upstream.is_shut_out = false;
            self.tracker = before;
            self.restart_tracking();
            return Err(failure.into());
        }
        self.ok()
    }

    /// Waits until a node has accepted the options, or for a broadcast until all have.
    async fn await_tracking(&mut self) -> Result<(), Failure> {
        let bundle = self.upstream.bundle(OwnedArgs::new(IS_OPEN).args(), Terms::empty());
        if self.tracker.as_ref().is_some_and(|tracker| tracker.interest == Interest::Broadcast) {
            self.upstream.ask_every_shard(&bundle).await.map(drop)
        } else {
            self.upstream.ask(self.upstream.directory.map().any_served_slot(), bundle).await.map(drop)
        }
    }

    /// Replaces the client's links, after a change of its options or its login.
    pub(super) fn restart_tracking(&mut self) {
        let tracking = self.tracker.as_ref().map(|tracker| {
            let own = Arc::downgrade(&self.front.handle);
            let redirect = tracker.redirect.map(|id| (id, self.gateway.handles.get(id).as_ref().map(Arc::downgrade)));
            let redirect = redirect.map(|(id, target)| Redirect { id, target: target.unwrap_or_default() });
            let invalidate = Box::new(move |keys: Option<&[u8]>| invalidate(&own, redirect.as_ref(), keys));
            Arc::new(Tracking { requests: tracker.requests.clone(), invalidate })
        });
        if let (true, Some(tracking)) = (self.upstream.set_tracking(tracking.clone()), tracking) {
            (tracking.invalidate)(None);
        }
        self.track_new_shards(&self.upstream.directory.map());
    }

    /// A broadcast tells of keys that the client has never asked for, so it needs a link to every shard.
    pub(super) fn track_new_shards(&mut self, map: &Map) {
        if self.tracker.as_ref().is_some_and(|tracker| tracker.interest == Interest::Broadcast) {
            map.shards.iter().for_each(|shard| _ = self.upstream.link(shard.id, Lane::Private));
        }
    }

    /// The nodes track every read of such a client. Hearing of a key that it has not cached does it no harm.
    pub(super) fn caching(&mut self, args: Args) -> Outcome {
        check_caching(&args[0], self.tracker.as_ref().map(|tracker| tracker.interest))?;
        self.ok()
    }

    pub(super) fn get_redirect(&mut self) -> Outcome {
        let id = self.redirect_id();
        self.reply().integer(id);
        Ok(())
    }

    pub(super) async fn tracking_info(&mut self, request: Args<'_>) -> Outcome {
        let bundle = self.upstream.bundle(request, Terms::empty());
        let reply = self.upstream.ask(self.upstream.directory.map().any_served_slot(), bundle).await?;
        let id = self.redirect_id();
        let mut fields = merge::items(&reply);
        let Some(redirect) = fields.get_mut(3) else {
            self.reply().raw(&reply);
            return Ok(());
        };
        *redirect = format!(":{id}\r\n").into();
        self.reply().map(fields.len() / 2);
        fields.iter().for_each(|field| self.reply().raw(field));
        Ok(())
    }

    fn redirect_id(&self) -> i64 {
        self.tracker.as_ref().map_or(-1, |tracker| tracker.redirect.unwrap_or(0) as i64)
    }
}

struct Redirect {
    id: u64,
    target: Weak<Handle>,
}

fn invalidate(own: &Weak<Handle>, redirect: Option<&Redirect>, keys: Option<&[u8]>) {
    let Some(own) = own.upgrade() else { return };
    let target = redirect.map_or(Some(own.clone()), |redirect| redirect.target.upgrade());
    let told = target.as_ref().unwrap_or(&own);
    let (protocol, is_subscriber) = {
        let details = told.details.lock();
        (details.protocol, details.is_subscriber())
    };
    let heading: &[_] = match (&target, protocol) {
        (None, Protocol::Resp3) => &["tracking-redir-broken"],
        (Some(_), Protocol::Resp3) => &["invalidate"],
        (Some(_), Protocol::Resp2) if redirect.is_some() && is_subscriber => &["message", "__redis__:invalidate"],
        (_, Protocol::Resp2) => return,
    };
    let mut push = Reply::new(protocol);
    push.push(heading.len() + 1);
    heading.iter().for_each(|word| push.bulk(word));
    match (redirect.filter(|_| target.is_none()), keys) {
        (Some(broken), _) => push.integer(broken.id as i64),
        (None, Some(keys)) => push.raw(keys),
        (None, None) => push.null(),
    }
    told.push(push.since(0));
}
