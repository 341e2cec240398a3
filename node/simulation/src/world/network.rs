//! True time, and the wires between processes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use picket_protocol::control::{Request, ToNode};
use picket_protocol::topology::{Address, NodeId};
use picket_rules::{Command, Event, State};

use crate::kernel::tcp::{Payload, Segment, SocketId};
use crate::kernel::{self, Clock, Place};

/// How long TCP first waits before it sends a lost packet again. It doubles with each further loss.
const RETRANSMISSION: Duration = ms(200);
const MOST_RETRANSMISSIONS: u32 = 3;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn address_of(place: Place) -> Address {
    Address::new(place.host_name(), if let Place::Node(_) = place { 6379 } else { 26379 })
}

pub fn host_at(address: &Address) -> usize {
    match Place::named(&address.host) {
        Some(Place::Node(host)) => host,
        _ => panic!("{address} is no node's address"),
    }
}

/// A node that waits for the answer to a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub place: Place,
    pub socket: SocketId,
}

#[derive(Debug)]
pub enum Message {
    /// The receiver's own timer.
    Wake,
    /// `link` is the node that the sentinel believes it has dialled.
    Control {
        link: NodeId,
        message: ToNode,
    },
    Segment(Segment),
    Watch(Event),
    Request(Box<Request>, Option<Caller>),
    /// A proposal that has had the time to reach a majority.
    Replicated(Box<Command>, Option<Caller>),
    Committed(Rc<State>),
}

#[derive(Debug)]
pub struct Envelope {
    pub from: Place,
    pub to: Place,
    pub message: Message,
}

pub struct Network {
    pub now: Duration,
    pub rng: Rng,
    /// Pairs of sender and receiver.
    pub cut: BTreeSet<(Place, Place)>,
    /// What is added to the delay of all that a place sends.
    pub slow: BTreeMap<Place, Duration>,
    /// The percentage of the packets to and from a place that are lost.
    pub lossy: BTreeMap<Place, u8>,
    /// The encoded size of the control messages so far, if it is being measured.
    pub control_bytes: Option<usize>,
    in_flight: BTreeMap<(Duration, u64), Box<Envelope>>,
    sent: u64,
    /// For each pair of sender and receiver, and each socket between two nodes.
    last_arrival: BTreeMap<(Place, Place, Option<SocketId>), Duration>,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            cut: BTreeSet::new(),
            slow: BTreeMap::new(),
            lossy: BTreeMap::new(),
            control_bytes: None,
            in_flight: BTreeMap::new(),
            sent: 0,
            last_arrival: BTreeMap::new(),
        }
    }

    /// Messages on one link stay in order, so a lost packet holds up all that follow it.
    pub(super) fn send(&mut self, from: Place, to: Place, message: Message) {
        if let Some(total) = &mut self.control_bytes {
            *total += encoded_len(&message);
        }
        let slowness = self.slow.get(&from).copied().unwrap_or_default();
        let delay = Duration::from_micros(self.rng.u64(50..600)) + slowness + self.retransmission_time(from, to);
        let socket = if let Message::Segment(segment) = &message { segment.sender } else { None };
        let arrival = self.last_arrival.entry((from, to, socket)).or_default();
        *arrival = (self.now + delay).max(*arrival);
        let arrival = *arrival;
        self.schedule(arrival, Envelope { from, to, message });
    }

    /// Sends to a node's socket from a place that has none for it.
    pub(super) fn answer(&mut self, from: Place, to: Place, receiver: Option<SocketId>, payload: Payload) {
        self.send(from, to, Message::Segment(Segment { sender: None, receiver, payload }));
    }

    fn retransmission_time(&mut self, from: Place, to: Place) -> Duration {
        let Some(&percent) = self.lossy.get(&from).or(self.lossy.get(&to)).filter(|_| from != to) else {
            return Duration::ZERO;
        };
        let losses = (0..MOST_RETRANSMISSIONS).take_while(|_| self.rng.u8(..100) < percent).count();
        RETRANSMISSION * ((1 << losses) - 1)
    }

    pub(super) fn schedule(&mut self, at: Duration, envelope: Envelope) {
        self.sent += 1;
        self.in_flight.insert((at, self.sent), Box::new(envelope));
    }

    /// The next message that arrives by `deadline`. Time moves to it, or to the deadline.
    pub(super) fn next(&mut self, deadline: Duration) -> Option<Envelope> {
        let first = self.in_flight.first_entry().filter(|first| first.key().0 <= deadline);
        self.now = first.as_ref().map_or(deadline, |first| first.key().0).max(self.now);
        kernel::set_now(self.now);
        first.map(|first| *first.remove())
    }

    pub(super) fn lose_all_from(&mut self, place: Place) {
        self.in_flight.retain(|_, envelope| envelope.from != place);
    }

    pub fn is_open(&self, one: Place, other: Place) -> bool {
        !self.cut.contains(&(one, other)) && !self.cut.contains(&(other, one))
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    pub(super) fn random_id(&mut self) -> [u8; 20] {
        std::array::from_fn(|_| self.rng.u8(..))
    }
}

fn encoded_len(message: &Message) -> usize {
    let bytes = match message {
        Message::Control { message, .. } => rmp_serde::to_vec_named(message),
        Message::Watch(Event::Report { report, .. }) => rmp_serde::to_vec_named(report),
        Message::Watch(Event::Opinion(opinion)) => rmp_serde::to_vec_named(opinion),
        _ => return 0,
    };
    bytes.unwrap().len()
}

/// A sentinel's clock, and its one timer.
pub struct Timer {
    place: Place,
    pub clock: Clock,
    alarm: Option<Duration>,
}

impl Timer {
    pub fn new(place: Place) -> Self {
        Self { place, clock: Clock::random(), alarm: None }
    }

    /// Asks for a [`Message::Wake`] no later than its clock shows `at`.
    pub fn wake_by(&mut self, at: Duration, network: &mut Network) {
        if let Some(at) = self.clock.time_of(at).filter(|&at| self.alarm.is_none_or(|alarm| at < alarm)) {
            self.alarm = Some(at);
            network.schedule(at, Envelope { from: self.place, to: self.place, message: Message::Wake });
        }
    }

    /// Whether a [`Message::Wake`] is the one last asked for.
    pub fn is_due(&self, network: &Network) -> bool {
        self.alarm.is_some_and(|alarm| alarm <= network.now)
    }

    pub fn clear(&mut self) {
        self.alarm = None;
    }
}
