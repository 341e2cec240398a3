//! Reads ahead in a pipeline. A lookup waits for memory twice, and a group of them waits hardly longer than one.

use arrayvec::ArrayVec;
use picket_protocol::resp::{Args, Requests};

use crate::clients::ClientKey;
use crate::command::{Keys, Resolved};
use crate::engine::Engine;
use crate::keyspace::KeyHash;
use crate::structures::packed;
use crate::structures::table::{Fetch, GROUP};

/// What is known of a request before it runs.
pub(crate) struct Plan<'a> {
    pub request: Args<'a>,
    /// `None` for an unknown command, or a wrong number of words.
    pub resolved: Option<Resolved>,
    pub first_key: Option<&'a [u8]>,
    pub key_hash: KeyHash,
}

pub(crate) type Plans<'a> = ArrayVec<Plan<'a>, GROUP>;

impl Engine {
    /// Makes the plans of the first few requests, and starts loading what its commands will read.
    #[inline(never)]
    pub(crate) fn look_ahead<'a>(&mut self, client: ClientKey, requests: Requests<'a>, plans: &mut Plans<'a>) {
        self.db.changes.db = self.clients[client].db;
        plans.clear();
        let (mut last, mut names_members, mut names_more_keys) = (None, false, false);
        for request in requests.iter().take(GROUP) {
            // A pipeline mostly repeats its command.
            let found = match last {
                Some((name, found)) if packed::same(name, request.at(0)) => Some(found),
                _ => self.commands.resolve(request).inspect(|&found| {
                    last = found.is_named_by_one_word().then_some((request.at(0), found));
                    names_members |= found.command.member_at.is_some();
                    names_more_keys |= found.command.keys.is_list();
                }),
            };
            let resolved = found.filter(|found| found.command.accepts(request.len()));
            let first_key = resolved.and_then(|found| found.command.keys.first(request));
            let key_hash = first_key.map_or_else(KeyHash::default, |key| self.db.key_hash(key));
            plans.push(Plan { request, resolved, first_key, key_hash });
        }
        if plans.len() > 1 {
            self.db.prefetch(plans, |plan| plan.first_key.and(Some(&mut plan.key_hash)));
            self.db.prefetch_values(plans.iter().map(|plan| plan.key_hash));
            if names_members && self.prefetch_members(plans, Fetch::Slots) {
                self.prefetch_members(plans, Fetch::Item);
            }
            if names_more_keys {
                self.prefetch_further_keys(plans);
            }
        }
    }

    /// A command with many keys fetches them itself, but one with few would wait nearly as long.
    fn prefetch_further_keys(&self, plans: &[Plan]) {
        let mut key_hashes = ArrayVec::<_, { 2 * GROUP }>::new();
        for plan in plans.iter().filter(|plan| plan.request.len() <= GROUP) {
            if key_hashes.len() > GROUP {
                self.db.prefetch(&mut key_hashes.take(), |key_hash| Some(key_hash));
            }
            let keys = plan.resolved.map_or(Keys::None, |found| found.command.keys).of(plan.request);
            keys.skip(1).for_each(|key| key_hashes.push(self.db.key_hash(key)));
        }
        self.db.prefetch(&mut key_hashes, |key_hash| Some(key_hash));
    }

    /// Says whether any is the member of a large value.
    fn prefetch_members(&self, plans: &[Plan], fetch: Fetch) -> bool {
        let prefetch = |plan: &Plan| {
            let member = plan.request.get(plan.resolved?.command.member_at?)?;
            Some(self.db.prefetch_member(plan.first_key?, plan.key_hash, member, fetch))
        };
        plans.iter().filter_map(prefetch).fold(false, |any, is_large| any | is_large)
    }
}
