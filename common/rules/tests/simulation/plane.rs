//! A model of the node's data plane: its gate, its replication links and its slot streams. It decides nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use picket_protocol::control::Fenced;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Epoch, Incarnation, MoveId, Position, Strays};
use picket_rules::lease::{self, Lease};
use picket_rules::member::{Ack, Input, Order};

use crate::log::{Effect, Log, Record, Writes, keys_in};
use crate::network::{Message, Network, Place, host_at, ms};
use crate::promises::Reply;

pub const LEASE: Duration = ms(100);
const HEARTBEAT: Duration = ms(20);
const FENCE_SILENCE: Duration = ms(250);
const REDIAL: Duration = ms(10);

type Link = u64;

#[derive(Debug)]
pub enum Frame {
    Hello {
        link: Link,
        replica: Incarnation,
        epoch: Epoch,
        position: Position,
    },
    FullSyncBegins(Link),
    /// The log from `offset` on.
    Sync {
        link: Link,
        offset: u64,
        records: Vec<Record>,
    },
    Record(Link, Record),
    Heartbeat(Link, Duration),
    Ack {
        link: Link,
        offset: u64,
        applied: u64,
        heartbeat_sent: Option<Duration>,
    },
    Closed(Link),
    Slots {
        id: MoveId,
        keys: Vec<(usize, Writes)>,
        is_last: bool,
    },
    SlotsTaken {
        id: MoveId,
        is_last: bool,
    },
    SlotsRefused(MoveId),
}

/// A primary's end of a link.
struct Feed {
    link: Link,
    to: Place,
    acked: u64,
    applied: u64,
    /// Whether it has finished its sync.
    is_live: bool,
}

/// A replica's end.
struct Upstream {
    host: Place,
    epoch: Epoch,
    link: Option<Link>,
    heard: Duration,
    redial_at: Duration,
    acked_heartbeat: Option<Duration>,
}

struct Export {
    id: MoveId,
    slots: SlotSet,
    target: Place,
    gives_up_at: Duration,
    is_last: bool,
}

/// What waits until the log is far enough along.
enum Gated {
    Reply(Reply),
    Drain(u64),
    Import(Place, Frame),
}

pub struct Plane {
    pub log: Log,
    pub leads: Option<Epoch>,
    pub fencing: Option<Epoch>,
    /// Where its engine has stopped applying what it receives, if it has.
    pub stuck_at: Option<u64>,
    /// The keys that it has put in a file before dropping them.
    pub set_aside: Vec<(usize, Writes)>,
    /// For the member, and for the clients.
    pub inputs: Vec<Input>,
    pub released: Vec<Reply>,
    me: Incarnation,
    place: Place,
    is_whole: bool,
    promised_until: Option<Duration>,
    upstream: Option<Upstream>,
    feeds: BTreeMap<Incarnation, Feed>,
    next_heartbeat: Duration,
    lease: Lease,
    counted: Vec<Incarnation>,
    sync_claims: bool,
    /// With the offset that must be confirmed first.
    gated: Vec<(u64, Gated)>,
    /// A handover that waits for its successor to apply the log up to an offset.
    draining: Option<(u64, Incarnation, u64)>,
    export: Option<Export>,
    import: Option<MoveId>,
}

impl Plane {
    pub fn new(me: Incarnation, place: Place, log: Log) -> Self {
        let (leads, fencing, inputs, released, promised_until, upstream, feeds) = Default::default();
        let (next_heartbeat, counted, sync_claims, gated, export, import) = Default::default();
        Self {
            log,
            leads,
            fencing,
            stuck_at: None,
            set_aside: Vec::new(),
            draining: None,
            inputs,
            released,
            me,
            place,
            is_whole: true,
            promised_until,
            upstream,
            feeds,
            next_heartbeat,
            lease: Lease::NONE,
            counted,
            sync_claims,
            gated,
            export,
            import,
        }
    }

    pub fn may_execute(&self, now: Duration) -> bool {
        self.leads.is_some() && self.lease.holds(now)
    }

    pub fn obey(&mut self, now: Duration, order: Order, network: &mut Network) {
        match order {
            Order::Count { replicas, sync_claims } => (self.counted, self.sync_claims) = (replicas, sync_claims),
            Order::Lease(lease) => self.lease = lease,
            Order::Fence(epoch) => {
                let upstream = self.upstream.take();
                self.end_role(network);
                (self.upstream, self.fencing) = (upstream, Some(epoch));
            }
            Order::Follow { epoch, primary } => {
                self.end_role(network);
                let host = Place::Node(host_at(&primary));
                self.upstream =
                    Some(Upstream { host, epoch, link: None, heard: now, redial_at: now, acked_heartbeat: None });
            }
            Order::Lead(epoch) => {
                self.end_role(network);
                (self.leads, self.is_whole) = (Some(epoch), true);
                self.append(Effect::EpochStart, network);
                self.inputs.push(Input::Leading { epoch, promised_until: self.promised_until });
            }
            Order::Record(assignment) if self.leads == Some(assignment.epoch) => {
                self.append(Effect::Assignment(assignment), network);
            }
            Order::Record(_) => {}
            Order::Drain { handover, successor } => self.draining = Some((handover, successor, self.log.end())),
            Order::Export { id, slots, target } => {
                let (target, gives_up_at) = (Place::Node(host_at(&target)), now + ms(1000));
                self.export = Some(Export { id, slots, target, gives_up_at, is_last: false });
                self.send_slots(network);
            }
            Order::FinishExport(_) => {
                self.export.as_mut().expect("an export runs").is_last = true;
                self.send_slots(network);
            }
            Order::StopExport => self.export = None,
            Order::ExpectImport { id, .. } => self.import = Some(id),
            Order::EndImport => self.import = None,
            Order::DropSlots(slots, known) => {
                self.inputs.push(Input::SlotsDropped);
                for key in keys_in(&slots) {
                    if self.log.keys[key] != 0 {
                        if known == Strays::Unexplained {
                            self.set_aside.push((key, self.log.keys[key]));
                        }
                        self.append(Effect::Replace { key, writes: 0 }, network);
                    }
                }
            }
            Order::Resume => self.draining = None,
            Order::Route(_) | Order::Report | Order::Release(_) => unreachable!("{order:?} is not for this plane"),
        }
    }

    pub fn append(&mut self, effect: Effect, network: &mut Network) {
        let record = (self.leads.expect("only a primary writes"), effect);
        self.log.append(record);
        self.log.write();
        for feed in self.feeds.values() {
            network.send(self.place, feed.to, Message::Data(Frame::Record(feed.link, record)));
        }
    }

    pub fn hold(&mut self, reply: Reply, confirmed: u64) {
        self.gated.push((confirmed, Gated::Reply(reply)));
    }

    pub fn receive(&mut self, now: Duration, from: Place, frame: Frame, network: &mut Network) {
        match frame {
            Frame::Hello { link, replica, epoch, position } if self.leads == Some(epoch) => {
                self.attach(Feed { link, to: from, acked: 0, applied: 0, is_live: false }, replica, position, network);
                self.next_heartbeat = now;
            }
            Frame::Hello { link, .. } => self.send(from, Frame::Closed(link), network),
            Frame::Ack { link, offset, applied, heartbeat_sent } => {
                let Some((&replica, feed)) = self.feeds.iter_mut().find(|(_, feed)| feed.link == link) else { return };
                (feed.acked, feed.applied, feed.is_live) = (offset, applied, true);
                if let Some((heartbeat_sent, epoch)) = heartbeat_sent.zip(self.leads) {
                    self.inputs.push(Input::Acked(Ack {
                        replica,
                        epoch,
                        offset,
                        applied,
                        has_disk_fault: false,
                        heartbeat_sent,
                        lease_length: LEASE,
                    }));
                }
            }
            Frame::Closed(link) => {
                let closed = self.feeds.extract_if(.., |_, feed| feed.link == link);
                self.inputs.extend(closed.map(|(replica, _)| Input::LinkClosed(replica)));
                if let Some(upstream) = self.upstream.as_mut().filter(|upstream| upstream.link == Some(link)) {
                    (upstream.link, upstream.redial_at) = (None, now + REDIAL);
                }
            }
            Frame::Slots { id, keys, is_last } if self.import == Some(id) => {
                keys.into_iter().for_each(|(key, writes)| self.append(Effect::Replace { key, writes }, network));
                self.log.sync();
                self.gated.push((self.log.end(), Gated::Import(from, Frame::SlotsTaken { id, is_last })));
            }
            Frame::Slots { id, .. } => self.send(from, Frame::SlotsRefused(id), network),
            Frame::SlotsTaken { id, is_last: false } => self.inputs.push(Input::ExportCaughtUp(id, Ok(()))),
            Frame::SlotsTaken { id, is_last: true } => self.inputs.push(Input::ExportFinished(id, Ok(()))),
            Frame::SlotsRefused(id) => match self.export.as_ref().filter(|export| export.id == id) {
                Some(export) if export.is_last => self.inputs.push(Input::ExportFinished(id, Err("refused".into()))),
                Some(export) if now < export.gives_up_at => self.send_slots(network),
                _ => self.inputs.push(Input::ExportCaughtUp(id, Err("refused".into()))),
            },
            Frame::FullSyncBegins(link)
            | Frame::Sync { link, .. }
            | Frame::Record(link, _)
            | Frame::Heartbeat(link, _) => self.follow(now, link, frame, network),
        }
    }

    /// Releases what is safe to release.
    pub fn open_gate(&mut self, now: Duration, network: &mut Network) {
        let has_applied = |who, end| self.feeds.get(&who).is_some_and(|feed| feed.applied >= end);
        if let Some((handover, _, end)) = self.draining.take_if(|&mut (_, successor, end)| has_applied(successor, end))
        {
            self.gated.push((end, Gated::Drain(handover)));
        }
        if self.gated.is_empty() || !self.lease.holds(now) {
            return;
        }
        let acked = |replica| self.feeds.get(replica).filter(|feed| feed.is_live).map(|feed| feed.acked);
        let Some(acked) = self.counted.iter().map(acked).min().unwrap_or(Some(u64::MAX)) else { return };
        for (confirmed, gated) in self.gated.extract_if(.., |(confirmed, _)| *confirmed <= acked) {
            if self.sync_claims && confirmed > self.log.synced {
                self.log.sync();
            }
            match gated {
                Gated::Reply(reply) => self.released.push(reply),
                Gated::Drain(handover) => self.inputs.push(Input::Drained { handover }),
                Gated::Import(source, frame) => network.send(self.place, source, Message::Data(frame)),
            }
        }
    }

    /// Does what is due. Everything that has arrived has been read by now.
    pub fn tick(&mut self, now: Duration, network: &mut Network) {
        if let Some(epoch) = self.fencing {
            if self.upstream.as_ref().is_none_or(|it| it.link.is_none() || now >= it.heard + FENCE_SILENCE) {
                self.end_role(network);
                let fenced =
                    Fenced { epoch, position: self.log.position(), whole: self.is_whole, has_run_alone: false };
                self.inputs.push(Input::Fenced(fenced));
            }
        } else if let Some(upstream) = self.upstream.as_mut().filter(|it| it.link.is_none() && now >= it.redial_at) {
            let (link, host, epoch) = (network.rng.u64(..), upstream.host, upstream.epoch);
            upstream.link = Some(link);
            self.send(host, Frame::Hello { link, replica: self.me, epoch, position: self.log.position() }, network);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT;
            self.feeds.values().for_each(|feed| self.send(feed.to, Frame::Heartbeat(feed.link, now), network));
        }
    }

    pub fn next_tick(&self) -> Option<Duration> {
        match (&self.upstream, self.fencing) {
            (Some(upstream), Some(_)) if upstream.link.is_some() => Some(upstream.heard + FENCE_SILENCE),
            (_, Some(_)) => Some(Duration::ZERO),
            (Some(upstream), None) => upstream.link.is_none().then_some(upstream.redial_at),
            (None, None) => (!self.feeds.is_empty()).then_some(self.next_heartbeat),
        }
    }

    /// Closes every link, as the kernel also does for a process that has died.
    pub fn hang_up(&mut self, network: &mut Network) {
        let upstream = self.upstream.take().and_then(|upstream| Some((upstream.host, upstream.link?)));
        for (to, link) in std::mem::take(&mut self.feeds).into_values().map(|feed| (feed.to, feed.link)).chain(upstream)
        {
            self.send(to, Frame::Closed(link), network);
        }
    }

    fn end_role(&mut self, network: &mut Network) {
        self.hang_up(network);
        self.log.write();
        (self.leads, self.fencing, self.lease) = (None, None, Lease::NONE);
        self.counted.clear();
        self.draining = None;
        self.gated.clear();
    }

    fn attach(&mut self, feed: Feed, replica: Incarnation, position: Position, network: &mut Network) {
        let (link, is_prefix) = (feed.link, self.log.position_at(position.offset) == Some(position));
        let (offset, takes) = if is_prefix { (position.offset, Duration::ZERO) } else { (0, network.up_to(ms(200))) };
        if !is_prefix {
            self.send(feed.to, Frame::FullSyncBegins(link), network);
        }
        let records = self.log.records[offset as usize..].to_vec();
        network.send_slowly(self.place, feed.to, takes, Message::Data(Frame::Sync { link, offset, records }));
        self.feeds.insert(replica, feed);
    }

    fn follow(&mut self, now: Duration, link: Link, frame: Frame, network: &mut Network) {
        let Some(upstream) = self.upstream.as_mut().filter(|upstream| upstream.link == Some(link)) else { return };
        upstream.heard = now;
        let mut heartbeat_sent = None;
        match frame {
            Frame::Sync { offset, records, .. } => {
                self.is_whole = true;
                match offset {
                    0 => self.log = Log::of(&records),
                    _ => records.into_iter().for_each(|record| self.log.append(record)),
                }
            }
            Frame::Record(_, record) => {
                self.log.append(record);
                if matches!(record.1, Effect::Replace { .. }) {
                    self.log.sync();
                }
            }
            Frame::Heartbeat(_, sent) => {
                heartbeat_sent = Some(sent);
                self.log.write();
            }
            _ => return self.is_whole = false,
        }
        if self.fencing.is_none() {
            upstream.acked_heartbeat = heartbeat_sent.or(upstream.acked_heartbeat);
            self.promised_until = heartbeat_sent.map(|_| lease::outlived(now, LEASE)).or(self.promised_until);
            let applied = self.stuck_at.unwrap_or(self.log.end());
            let ack = Frame::Ack { link, offset: self.log.end(), applied, heartbeat_sent };
            network.send(self.place, upstream.host, Message::Data(ack));
        } else if heartbeat_sent > upstream.acked_heartbeat.map(|acked| acked + LEASE) {
            // The primary lives, and its lease has ended: whatever it answered for came before this.
            self.hang_up(network);
        }
    }

    fn send_slots(&self, network: &mut Network) {
        let Some(Export { id, slots, target, is_last, .. }) = &self.export else { return };
        let keys = keys_in(slots).map(|key| (key, self.log.keys[key])).collect();
        let takes = network.up_to(ms(if *is_last { 10 } else { 100 }));
        network.send_slowly(
            self.place,
            *target,
            takes,
            Message::Data(Frame::Slots { id: *id, keys, is_last: *is_last }),
        );
    }

    fn send(&self, to: Place, frame: Frame, network: &mut Network) {
        network.send(self.place, to, Message::Data(frame));
    }
}
