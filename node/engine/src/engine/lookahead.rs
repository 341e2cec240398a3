//! Reads ahead in a pipeline. A lookup waits for memory twice, and a group of them waits hardly longer than one.

use arrayvec::ArrayVec;
use picket_commands::{Keys, Resolved};
use picket_protocol::resp::{Args, Limits, Parser, Requests};

use crate::clients::ClientKey;
use crate::engine::Engine;
use crate::journal::Journal;
use crate::store::keyspace::KeyHash;
use crate::structures::packed;
use crate::structures::table::{Fetch, GROUP};

/// What is known of a request before it runs.
pub(super) struct Plan<'a> {
    pub request: Args<'a>,
    /// `None` for an unknown command, or a wrong number of words.
    pub resolved: Option<Resolved>,
    pub first_key: Option<&'a [u8]>,
    pub key_hash: KeyHash,
}

pub(super) type Plans<'a> = ArrayVec<Plan<'a>, GROUP>;

impl Engine {
    /// Makes the plans of the first few requests, and starts loading what its commands will read.
    #[inline(never)]
    pub(super) fn look_ahead<'a>(&mut self, client: ClientKey, requests: Requests<'a>, plans: &mut Plans<'a>) {
        let database = self.clients[client].db;
        plans.clear();
        let mut last = None;
        let mut names_members = false;
        let mut names_more_keys = false;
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
            let key_hash = first_key.map_or_else(KeyHash::default, |key| self.keyspace.key_hash(key));
            plans.push(Plan { request, resolved, first_key, key_hash });
        }
        if plans.len() > 1 {
            self.keyspace.prefetch(database, plans, |plan| plan.first_key.and(Some(&mut plan.key_hash)));
            self.keyspace.prefetch_values(database, plans.iter().map(|plan| plan.key_hash));
            if names_members && self.prefetch_members(database, plans, Fetch::Slots) {
                self.prefetch_members(database, plans, Fetch::Item);
            }
            if names_more_keys {
                self.prefetch_further_keys(database, plans);
            }
        }
    }

    /// Fetches ahead the first keys of the next few journals. Those of clients that do not pipeline hold no others.
    pub fn prefetch_journals<'a>(&mut self, bodies: impl Iterator<Item = &'a [u8]>) {
        let (mut parser, mut key_hashes) = (Parser::default(), ArrayVec::<_, GROUP>::new());
        for Journal { commands, .. } in bodies.take(GROUP).map_while(|body| Journal::parse(body).ok()) {
            if parser.parse(commands, Limits::NONE, 1).is_err() || parser.waiting() == 0 {
                break;
            }
            let first_key = self.commands.first_key(parser.requests(commands).at(0));
            key_hashes.extend(first_key.map(|key| self.keyspace.key_hash(key)));
            parser.consume(1);
            parser.release();
        }
        self.keyspace.prefetch(0, &mut key_hashes, |key_hash| Some(key_hash));
    }

    /// A command with many keys fetches them itself, but one with few would wait nearly as long.
    fn prefetch_further_keys(&self, database: usize, plans: &[Plan]) {
        let mut key_hashes = ArrayVec::<_, { 2 * GROUP }>::new();
        for plan in plans.iter().filter(|plan| plan.request.len() <= GROUP) {
            if key_hashes.len() > GROUP {
                self.keyspace.prefetch(database, &mut key_hashes.take(), |key_hash| Some(key_hash));
            }
            let keys = plan.resolved.map_or(Keys::None, |found| found.command.keys).of(plan.request);
            keys.skip(1).for_each(|key| key_hashes.push(self.keyspace.key_hash(key)));
        }
        self.keyspace.prefetch(database, &mut key_hashes, |key_hash| Some(key_hash));
    }

    /// Says whether any is the member of a large value.
    fn prefetch_members(&self, database: usize, plans: &[Plan], fetch: Fetch) -> bool {
        let prefetch = |plan: &Plan| {
            let member = plan.request.get(plan.resolved?.command.member_at?)?;
            Some(self.keyspace.prefetch_member(database, plan.first_key?, plan.key_hash, member, fetch))
        };
        plans.iter().filter_map(prefetch).fold(false, |any, is_large| any | is_large)
    }
}
