//! The scripts that clients have used, so that `EVALSHA` works on a shard that has not seen them.
//!
//! A node's scripts are only a cache: a failover loses them, and `EVAL` teaches only one shard. A node that lacks one
//! bounces the request, which then goes again as `EVAL`.

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;
use picket_engine::{Sha, Tenure, sha1};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs};

use crate::routing::merge;
use crate::shards::Upstream;

const MOST_BYTES: usize = 32 << 20;
/// Roughly what an entry takes beside its script.
const OVERHEAD: usize = 200;
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Scripts(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// `None` for one that no shard showed when it was last looked for.
    by_sha: AHashMap<Sha, Option<Arc<[u8]>>>,
    tenures: AHashMap<Arc<[u8]>, Tenure>,
    bytes: usize,
}

impl Scripts {
    pub fn note(&self, body: &[u8], tenure: Tenure) {
        let mut cache = self.0.lock();
        if let Some(known) = cache.tenures.get_mut(body) {
            *known = tenure.max(*known);
        } else if body.len() <= MOST_BYTES / 4 {
            cache.make_room(body.len());
            let body = Arc::<[u8]>::from(body);
            cache.by_sha.insert(sha1(&body), Some(body.clone()));
            cache.tenures.insert(body, tenure);
        }
    }

    pub fn clear(&self) {
        *self.0.lock() = Cache::default();
    }

    pub fn was_looked_for(&self, sha: &[u8]) -> bool {
        normalized(sha).is_none_or(|sha| self.0.lock().by_sha.contains_key(&sha))
    }

    /// Asks the shards for a script that is not here. It may have come to them through another gateway.
    pub async fn look_for(&self, sha: &[u8], upstream: &mut Upstream) {
        let Some(sha) = normalized(sha).filter(|sha| self.body(sha).is_none()) else { return };
        let bundle = upstream.bundle(OwnedArgs::new([&b"SCRIPT"[..], b"SHOW", &sha]).args(), Terms::empty());
        let replies = upstream.ask_shards_that_answer(&bundle, PATIENCE).await;
        match replies.iter().find_map(|reply| merge::string(reply)) {
            Some(body) => self.note(body, Tenure::Loaded),
            None => {
                let mut cache = self.0.lock();
                cache.make_room(0);
                cache.by_sha.entry(sha).or_default();
            }
        }
    }

    /// An `EVALSHA` or `EVALSHA_RO` as the same call with its script, if that is here.
    pub fn as_eval(&self, request: Args) -> Option<OwnedArgs> {
        let body = self.body(&normalized(&request[1])?)?;
        let name: &[u8] = if request[0].eq_ignore_ascii_case(b"EVALSHA") { b"EVAL" } else { b"EVAL_RO" };
        Some(OwnedArgs::new([name, &body].into_iter().chain(request.from(2)).collect::<Vec<_>>()))
    }

    fn body(&self, sha: &Sha) -> Option<Arc<[u8]>> {
        self.0.lock().by_sha.get(sha)?.clone()
    }
}

impl Cache {
    /// Programs that build a new script for each call fill any cache. Those go first, as on a node.
    fn make_room(&mut self, len: usize) {
        if self.bytes + len > MOST_BYTES {
            self.tenures.retain(|_, tenure| *tenure > Tenure::Evaluated);
            self.by_sha.retain(|_, body| body.as_ref().is_some_and(|body| self.tenures.contains_key(body)));
            self.bytes = self.tenures.keys().map(|body| body.len() + OVERHEAD).sum();
            if self.bytes > MOST_BYTES / 2 {
                *self = Self::default();
            }
        }
        self.bytes += len + OVERHEAD;
    }
}

fn normalized(sha: &[u8]) -> Option<Sha> {
    Some(Sha::try_from(sha).ok()?.map(|digit| digit.to_ascii_lowercase()))
}
