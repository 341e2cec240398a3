//! The other sentinels: where each one is, whether it answers, and the links to it.
//!
//! A sentinel is its id. An address is only a place to look for one, and every link checks whom it has reached.

mod link;
mod network;
mod ping;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_protocol::control::SentinelFault;
use picket_protocol::topology::{Address, SentinelId};
use picket_runtime::link::Secret;
use tokio::sync::watch;

use self::link::Spares;
pub use self::link::{PeerError, PeerLink};
pub use self::network::Network;
pub use self::ping::ping;
pub use self::wire::{Answer, Call, Card, Unattached};
use crate::raft_types::Membership;
use crate::store::{HighWater, Image, Progress};

/// Between attempts to reach a sentinel or a node.
pub const REDIAL_PAUSES: RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(100);

/// A sentinel that has not answered for this long is down.
const DOWN_AFTER: Duration = Duration::from_secs(1);

/// The shortest of this many counts as the round trip, so that a busy moment is not taken for distance.
const ROUND_TRIPS_KEPT: usize = 8;

/// Running sentinels dial a member that is down ten times a second, so they have called within this time of its start.
const CALLING_TIME: Duration = Duration::from_millis(250);

/// What this sentinel knows of the others.
pub struct Peers {
    me: SentinelId,
    run: u64,
    /// The addresses of `--peers`.
    seeds: BTreeSet<Address>,
    secret: Option<Secret>,
    started: Instant,
    committed: watch::Receiver<Arc<Image>>,
    progress: Arc<Progress>,
    known: Mutex<Known>,
    spares: Spares,
}

#[derive(Default)]
struct Known {
    attached: bool,
    own_fault: Option<SentinelFault>,
    /// When a set last called that has a member at this sentinel's address.
    expected: Option<Instant>,
    /// Who answers at each address now.
    cards: BTreeMap<Address, Card>,
    answered: BTreeMap<SentinelId, Instant>,
    /// Where members that called here say they are, which is how one that has moved is found.
    claims: BTreeMap<SentinelId, Address>,
    round_trips: BTreeMap<SentinelId, VecDeque<Duration>>,
    /// This sentinel's own among them, as the others remember it.
    high_waters: BTreeMap<SentinelId, HighWater>,
}

impl Peers {
    pub fn new(
        me: SentinelId,
        seeds: BTreeSet<Address>,
        secret: Option<Secret>,
        committed: watch::Receiver<Arc<Image>>,
        progress: Arc<Progress>,
    ) -> Self {
        let run = fastrand::u64(..);
        let started = Instant::now();
        Self {
            me,
            run,
            seeds,
            secret,
            started,
            committed,
            progress,
            known: Mutex::default(),
            spares: Spares::default(),
        }
    }

    pub fn seeds(&self) -> &BTreeSet<Address> {
        &self.seeds
    }

    /// Records that this sentinel belongs to a set, which is for good.
    pub fn attach(&self) {
        self.known.lock().attached = true;
    }

    pub fn own_fault(&self) -> Option<SentinelFault> {
        self.known.lock().own_fault
    }

    /// Returns the fault that it had before.
    pub fn set_own_fault(&self, fault: Option<SentinelFault>) -> Option<SentinelFault> {
        std::mem::replace(&mut self.known.lock().own_fault, fault)
    }

    pub fn own_card(&self) -> Card {
        let applied = self.applied();
        let known = self.known.lock();
        let found = || self.seeds.iter().filter_map(|seed| Some((seed, known.cards.get(seed)?)));
        let complete = found().count() == self.seeds.len();
        let mut high_waters = known.high_waters.clone();
        let own = high_waters.entry(self.me).or_default();
        *own = own.merged(self.progress.high_water());
        Card {
            id: self.me,
            run: self.run,
            address: found().find(|(_, card)| self.is_own(card)).map(|(seed, _)| seed.clone()),
            unattached: (!known.attached)
                .then(|| Unattached { peers: found().map(|(_, card)| card.id).collect(), complete }),
            applied,
            fault: known.own_fault,
            high_waters,
        }
    }

    /// Whether this very process wrote the card.
    pub fn is_own(&self, card: &Card) -> bool {
        (card.id, card.run) == (self.me, self.run)
    }

    /// Whoever answers at `address`.
    pub fn card_at(&self, address: &Address) -> Option<Card> {
        let card = self.known.lock().cards.get(address).cloned()?;
        Some(if self.is_own(&card) { self.own_card() } else { card })
    }

    /// The latest card of a sentinel that answers.
    pub fn card_of(&self, id: SentinelId) -> Option<Card> {
        if id == self.me { Some(self.own_card()) } else { self.card_at(&self.locate(id)?) }
    }

    /// Any sentinel of `--peers` that belongs to a set.
    pub fn attached_seed(&self) -> Option<SentinelId> {
        let mut cards = self.seeds.iter().filter_map(|seed| self.card_at(seed));
        cards.find(|card| card.unattached.is_none()).map(|card| card.id)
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

    /// Zero until it has answered.
    pub fn round_trip(&self, id: SentinelId) -> Duration {
        self.known.lock().round_trips.get(&id).and_then(|recent| recent.iter().min().copied()).unwrap_or_default()
    }

    /// To the farthest of those that answer.
    pub fn longest_round_trip(&self) -> Duration {
        let known = self.known.lock();
        let each = known.cards.values().filter_map(|card| known.round_trips.get(&card.id)?.iter().min());
        each.max().copied().unwrap_or_default().min(DOWN_AFTER)
    }

    /// Whether a member that answers has applied more than this sentinel.
    pub fn is_anyone_ahead(&self) -> bool {
        let image = Arc::clone(&self.committed.borrow());
        let is_ahead = |card: &Card| image.membership.get_node(&card.id).is_some() && card.applied > self.applied();
        self.known.lock().cards.values().any(is_ahead)
    }

    /// How far the others know this sentinel's store to have come, if it is not there now.
    pub fn forgotten(&self) -> Option<HighWater> {
        let remembered = *self.known.lock().high_waters.get(&self.me)?;
        let stored = self.progress.high_water();
        (stored.merged(remembered) != stored).then_some(remembered)
    }

    pub fn has_forgotten_entries(&self) -> bool {
        self.forgotten().is_some_and(|forgotten| forgotten.log > self.progress.high_water().log)
    }

    /// Whether a running set that misses this sentinel would have said so by now.
    pub fn has_had_time_to_be_called(&self) -> bool {
        self.started.elapsed() >= CALLING_TIME
    }

    /// Whether a running set has a member at this sentinel's address.
    pub fn is_expected(&self) -> bool {
        self.known.lock().expected.is_some_and(|at| at.elapsed() < DOWN_AFTER)
    }

    fn applied(&self) -> Option<u64> {
        self.committed.borrow().applied.map(|last| last.index)
    }

    fn has_member_at(&self, address: &Address) -> bool {
        self.committed.borrow().membership.nodes().any(|(_, recorded)| recorded == address)
    }

    pub fn record_expectation(&self) {
        self.known.lock().expected = Some(Instant::now());
    }

    pub fn record_high_waters(&self, card: &Card) {
        let mut known = self.known.lock();
        for (&id, &theirs) in &card.high_waters {
            let ours = known.high_waters.entry(id).or_default();
            *ours = ours.merged(theirs);
        }
    }

    fn record_round_trip(&self, id: SentinelId, took: Duration) {
        let mut known = self.known.lock();
        let recent = known.round_trips.entry(id).or_default();
        recent.push_front(took);
        recent.truncate(ROUND_TRIPS_KEPT);
    }

    fn record_answer(&self, address: &Address, card: Card) {
        self.record_high_waters(&card);
        let mut known = self.known.lock();
        known.answered.insert(card.id, Instant::now());
        known.cards.insert(address.clone(), card);
    }

    fn record_absence(&self, address: &Address) {
        self.known.lock().cards.remove(address);
    }

    pub fn record_claim(&self, card: Card) {
        if let Some(address) = card.address {
            self.known.lock().claims.insert(card.id, address);
        }
    }
}
