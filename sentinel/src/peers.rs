//! The other sentinels: where each one is, whether it answers, and the links to it.
//!
//! A sentinel is its id. An address is only a place to look for one, and every link checks whom it has reached.

mod link;
mod network;
mod ping;
mod serve;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_protocol::link::Secret;
use picket_protocol::topology::{Address, SentinelId};

pub use self::link::{PeerError, PeerLink};
pub use self::network::Network;
pub use self::ping::ping;
pub use self::serve::serve;
pub use self::wire::{Answer, Call, Card, Unattached};
use crate::raft::Membership;

/// A sentinel that has not answered for this long is down.
const DOWN_AFTER: Duration = Duration::from_secs(1);

/// What this sentinel knows of the others.
pub struct Peers {
    me: SentinelId,
    /// The addresses of `--peers`.
    seeds: BTreeSet<Address>,
    secret: Option<Secret>,
    started: Instant,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    attached: bool,
    /// Who answers at each address now.
    cards: BTreeMap<Address, Card>,
    answered: BTreeMap<SentinelId, Instant>,
    /// Where members that called here say they are, which is how one that has moved is found.
    claims: BTreeMap<SentinelId, Address>,
}

impl Peers {
    pub fn new(me: SentinelId, seeds: BTreeSet<Address>, secret: Option<Secret>) -> Self {
        Self { me, seeds, secret, started: Instant::now(), known: Mutex::default() }
    }

    pub fn seeds(&self) -> &BTreeSet<Address> {
        &self.seeds
    }

    /// Records that this sentinel belongs to a set, which is for good.
    pub fn attach(&self) {
        self.known.lock().attached = true;
    }

    pub fn own_card(&self) -> Card {
        let known = self.known.lock();
        let found = || self.seeds.iter().filter_map(|seed| Some((seed, known.cards.get(seed)?.id)));
        let complete = found().count() == self.seeds.len();
        Card {
            id: self.me,
            address: found().find(|&(_, id)| id == self.me).map(|(seed, _)| seed.clone()),
            unattached: (!known.attached).then(|| Unattached { peers: found().map(|(_, id)| id).collect(), complete }),
        }
    }

    /// Whoever answers at `address`.
    pub fn card_at(&self, address: &Address) -> Option<Card> {
        let card = self.known.lock().cards.get(address).cloned()?;
        Some(if card.id == self.me { self.own_card() } else { card })
    }

    /// An address at which the sentinel answers, the one that it calls its own if possible.
    pub fn locate(&self, id: SentinelId) -> Option<Address> {
        if id == self.me {
            return self.own_card().address;
        }
        let known = self.known.lock();
        let places = known.cards.iter().filter(|(_, card)| card.id == id);
        places.max_by_key(|(address, card)| card.address.as_ref() == Some(address)).map(|(address, _)| address.clone())
    }

    /// The time since the sentinel last answered, or since this one started.
    pub fn silence(&self, id: SentinelId) -> Duration {
        if id == self.me {
            Duration::ZERO
        } else {
            self.known.lock().answered.get(&id).unwrap_or(&self.started).elapsed()
        }
    }

    pub fn is_down(&self, id: SentinelId) -> bool {
        self.silence(id) >= DOWN_AFTER || (self.known.lock().answered.contains_key(&id) && self.locate(id).is_none())
    }

    /// Every address at which a member may be found.
    pub fn places(&self, membership: &Membership) -> BTreeSet<Address> {
        let known = self.known.lock();
        let members = membership.nodes().flat_map(|(id, address)| [Some(address), known.claims.get(id)]).flatten();
        self.seeds.iter().chain(members).cloned().collect()
    }

    fn record_answer(&self, address: &Address, card: Card) {
        let mut known = self.known.lock();
        known.answered.insert(card.id, Instant::now());
        known.cards.insert(address.clone(), card);
    }

    fn record_absence(&self, address: &Address) {
        self.known.lock().cards.remove(address);
    }

    fn record_claim(&self, card: Card) {
        if let Some(address) = card.address {
            self.known.lock().claims.insert(card.id, address);
        }
    }
}
