//! True time, and the wires between processes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use picket_protocol::control::{Request, ToNode};
use picket_protocol::topology::{Address, NodeId};
use picket_rules::{Command, Event, State, lease};

use crate::plane::Frame;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Node(usize),
    Sentinel(usize),
}

pub fn address_of(host: usize) -> Address {
    Address::new("node", host as u16)
}

pub fn host_at(address: &Address) -> usize {
    address.port.into()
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
    Data(Frame),
    Watch(Event),
    Request(Box<Request>),
    /// A proposal that has had the time to reach a majority.
    Replicated(Box<Command>),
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
    /// The encoded size of the control messages so far, if it is being measured.
    pub control_bytes: Option<usize>,
    in_flight: BTreeMap<(Duration, u64), Box<Envelope>>,
    sent: u64,
    last_arrival: BTreeMap<(Place, Place), Duration>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let (now, cut, slow, control_bytes, in_flight, sent, last_arrival) = Default::default();
        Self { now, rng: Rng::with_seed(seed), cut, slow, control_bytes, in_flight, sent, last_arrival }
    }

    pub fn send(&mut self, from: Place, to: Place, message: Message) {
        self.send_slowly(from, to, Duration::ZERO, message);
    }

    /// Messages between two places stay in order.
    pub fn send_slowly(&mut self, from: Place, to: Place, extra: Duration, message: Message) {
        if let Some(total) = &mut self.control_bytes {
            *total += encoded_len(&message);
        }
        let slowness = self.slow.get(&from).copied().unwrap_or_default();
        let delay = Duration::from_micros(self.rng.u64(50..600)) + slowness + extra;
        let arrival = self.last_arrival.entry((from, to)).or_default();
        *arrival = (self.now + delay).max(*arrival);
        let arrival = *arrival;
        self.schedule(arrival, Envelope { from, to, message });
    }

    pub fn schedule(&mut self, at: Duration, envelope: Envelope) {
        self.sent += 1;
        self.in_flight.insert((at, self.sent), Box::new(envelope));
    }

    /// The next message that arrives by `deadline`. Time moves to it, or to the deadline.
    pub fn next(&mut self, deadline: Duration) -> Option<Envelope> {
        let first = self.in_flight.first_entry().filter(|first| first.key().0 <= deadline);
        self.now = first.as_ref().map_or(deadline, |first| first.key().0).max(self.now);
        first.map(|first| *first.remove())
    }

    pub fn lose_all_from(&mut self, place: Place) {
        self.in_flight.retain(|_, envelope| envelope.from != place);
    }

    pub fn is_open(&self, one: Place, other: Place) -> bool {
        !self.cut.contains(&(one, other)) && !self.cut.contains(&(other, one))
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    pub fn random_id(&mut self) -> [u8; 20] {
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

/// A process's own clock, which is off in both time and pace, and its one timer.
pub struct Clock {
    place: Place,
    origin: Duration,
    /// Its microseconds to a true millisecond.
    pace: u64,
    alarm: Option<Duration>,
}

impl Clock {
    pub fn new(place: Place, network: &mut Network) -> Self {
        let spread = u64::from(lease::MAX_DRIFT_PERCENT) * 10 / 2 - 1;
        let pace = [1000 - spread, 1000, 1000 + spread][network.rng.usize(..3)];
        Self { place, origin: network.up_to(ms(100_000)), pace, alarm: None }
    }

    pub fn read(&self, network: &Network) -> Duration {
        self.origin + Duration::from_nanos(network.now.as_nanos() as u64 * self.pace / 1000)
    }

    /// Asks for a [`Message::Wake`] no later than this clock shows `at`.
    pub fn wake_by(&mut self, at: Duration, network: &mut Network) {
        let at =
            network.now + at.saturating_sub(self.read(network)) * 1000 / self.pace as u32 + Duration::from_micros(1);
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.alarm = Some(at);
            network.schedule(at, Envelope { from: self.place, to: self.place, message: Message::Wake });
        }
    }

    /// Whether a [`Message::Wake`] is the one last asked for.
    pub fn rings(&mut self, network: &Network) -> bool {
        self.alarm.take_if(|alarm| *alarm <= network.now).is_some()
    }
}
