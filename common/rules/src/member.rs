//! A node's side of the rules: from the committed topology and what its data plane reports, to orders for that plane.
//!
//! Feed it with [`Member::handle`], and call [`Member::poll`] after each batch of inputs and at
//! [`Member::next_poll`]. Orders are carried out in the order given.

mod in_sync;
mod moves;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::{Fault, Fenced, Orphaned, Report, Request, RoleState, Vitals};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{
    Address, Assignment, Cause, ClusterId, Epoch, Incarnation, MoveId, Position, Profile, RunId, Shard, ShardId,
    Strays, Succession, Topology, Update,
};

use self::in_sync::InSyncTracker;
use self::moves::Moves;
use crate::lease::{self, Lease};

/// A node that no sentinel has pinged for this long registers again: they may have forgotten it, or moved.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(2);
/// How long a sentinel's word that it has a quorum counts.
const QUORUM_FRESH_FOR: Duration = Duration::from_millis(300);
/// How often a primary with replicas looks at the time, and how often any other node does.
const PRIMARY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub enum Input {
    Ping {
        run: RunId,
        quorum: bool,
    },
    Topology(Box<Update>),
    /// [`Order::Route`] is done, for the topology of this version.
    Routed(u64),
    /// [`Order::Fence`] is done.
    Fenced(Fenced),
    /// [`Order::Lead`] is done. No lease that this node granted as a replica outlasts `promised_until`.
    Leading {
        epoch: Epoch,
        promised_until: Option<Duration>,
    },
    Acked(Ack),
    LinkClosed(Incarnation),
    /// [`Order::Drain`] is done.
    Drained {
        handover: u64,
    },
    /// The bulk of [`Order::Export`] is at the target, or the export has failed.
    ExportCaughtUp(MoveId, Result<(), String>),
    /// [`Order::FinishExport`] is done, or has failed.
    ExportFinished(MoveId, Result<(), String>),
    /// [`Order::DropSlots`] is done.
    SlotsDropped,
    /// They could not be set aside, so they are still there.
    SlotsKept,
    /// The node has put data that its shard never got into a file.
    Orphaned {
        commands: u64,
        file: String,
    },
    /// Why the node is unfit to lead, if it is.
    Resigning(Option<Cause>),
    /// Its settings have changed.
    Reconfigured {
        profile: Profile,
        lease_length: Duration,
    },
}

/// A replica has received the log up to `offset`, and a heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub replica: Incarnation,
    pub epoch: Epoch,
    pub offset: u64,
    /// How much of it is applied and written.
    pub applied: u64,
    /// Whether its disk is full, failing or hung.
    pub has_disk_fault: bool,
    pub heartbeat_sent: Duration,
    /// The length that the heartbeat carried.
    pub lease_length: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    // These take effect before the next poll.
    /// Replies wait for these replicas. With `sync_claims`, claims wait for the local disk too.
    Count {
        replicas: Vec<Incarnation>,
        sync_claims: bool,
    },
    Lease(Lease),
    /// Send every sentinel a report.
    Report,

    // The rest take time, and each waits for the one before.
    /// Route commands by the topology that the member has now, and by this.
    Route(LocalRouting),

    Fence(Epoch),
    Follow {
        epoch: Epoch,
        primary: Address,
    },
    /// With no lease, and nobody counted.
    Lead(Epoch),
    /// Append this to the log.
    Record(Assignment),
    /// Go by standalone rules, as a replica of this primary or as a primary.
    Release(Option<Address>),

    /// Stop changing the log, and see the counted replicas acknowledge all of it, and the successor apply it.
    Drain {
        handover: u64,
        successor: Incarnation,
    },
    /// Undo a drain.
    Resume,

    Export {
        id: MoveId,
        slots: SlotSet,
        target: Address,
    },
    FinishExport(MoveId),
    StopExport,
    ExpectImport {
        id: MoveId,
        slots: SlotSet,
    },
    EndImport,
    /// Delete whatever the node has in these slots. What is unexplained is first set aside in a file.
    ///
    /// `strays` is what was known at the uptime `at`.
    DropSlots {
        slots: SlotSet,
        strays: Strays,
        at: Duration,
    },
}

/// What the topology alone does not say about which commands a node may execute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalRouting {
    /// It executes its shard's commands.
    pub leads: bool,
    /// Slots in the last stretch of a move. Their commands wait, at both ends, to see which way it goes.
    pub held: SlotSet,
}

/// Where the node's log stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogState {
    pub end: u64,
    /// As far as it would survive a power cut.
    pub durable: Position,
    /// The last that it holds.
    pub assignment: Option<Assignment>,
}

pub struct Member {
    profile: Profile,
    cluster: Option<ClusterId>,
    lease_length: Duration,
    topology: Arc<Topology>,
    role: Role,
    /// The shard that the role is in.
    shard: Option<ShardId>,
    primary_state: Option<PrimaryState>,
    /// The log's, as of the last poll.
    assignment: Option<Assignment>,
    /// Whether the log is ahead of the topology. The node then stays fenced, whatever role it is given.
    is_ahead: bool,
    /// No predecessor's lease outlasts this.
    not_before: Duration,
    pinged: Duration,
    quorum_until: Duration,
    role_state: RoleState,
    serial: u64,
    /// What was last ordered or reported.
    routed: (u64, LocalRouting),
    reported: RoleState,
    next_poll: Duration,
}

#[derive(Clone, Debug, PartialEq)]
enum Role {
    None,
    Fenced(Epoch),
    Replica { epoch: Epoch, primary: Address },
    Primary(Epoch),
}

/// What a primary keeps, from when its data plane leads until its epoch ends.
struct PrimaryState {
    epoch: Epoch,
    in_sync: InSyncTracker,
    moves: Moves,
    draining: Option<u64>,
    /// What was last ordered to be recorded.
    assignment: Option<Assignment>,
}

impl Member {
    /// `cluster` is the one that the node was last in.
    pub fn new(profile: Profile, cluster: Option<ClusterId>, lease_length: Duration, now: Duration) -> Self {
        Self {
            profile,
            cluster,
            lease_length,
            topology: Arc::default(),
            role: Role::None,
            shard: None,
            primary_state: None,
            assignment: None,
            is_ahead: false,
            // An earlier run may have granted a lease just before it died.
            not_before: lease::outlived(now, lease_length),
            pinged: now,
            quorum_until: Duration::ZERO,
            role_state: RoleState::default(),
            serial: 0,
            routed: Default::default(),
            reported: RoleState::default(),
            next_poll: now,
        }
    }

    pub fn handle(&mut self, now: Duration, input: Input) {
        match input {
            Input::Ping { run, quorum } if run == self.profile.run => {
                self.pinged = now;
                self.quorum_until = if quorum { now + QUORUM_FRESH_FOR } else { self.quorum_until };
            }
            Input::Topology(update) => self.learn(*update),
            Input::Routed(version) => self.role_state.version = version,
            Input::Fenced(fenced) if self.role == Role::Fenced(fenced.epoch) => self.role_state.fenced = Some(fenced),
            Input::Leading { epoch, promised_until } if self.role == Role::Primary(epoch) => {
                self.take_office(now, epoch, promised_until);
            }
            Input::Orphaned { commands, file } => {
                let epoch = self.shard().map_or(self.topology.epoch, |shard| shard.epoch);
                self.role_state.orphaned = Some(Orphaned { epoch, commands, file });
            }
            Input::Resigning(cause) => self.role_state.resigning = cause,
            Input::Reconfigured { profile, lease_length } => {
                (self.profile, self.lease_length) = (profile, lease_length)
            }
            input => {
                let Some(primary_state) = &mut self.primary_state else { return };
                match input {
                    Input::Acked(ack) if ack.epoch == primary_state.epoch => primary_state.in_sync.acked(now, ack),
                    Input::LinkClosed(replica) => primary_state.in_sync.closed(replica),
                    Input::Drained { handover } if primary_state.draining == Some(handover) => {
                        self.role_state.drained = Some(handover);
                    }
                    Input::ExportCaughtUp(id, outcome) => primary_state.moves.caught_up(id, outcome),
                    Input::ExportFinished(id, outcome) => primary_state.moves.finished(now, id, outcome),
                    Input::SlotsDropped => primary_state.moves.slots_dropped(),
                    Input::SlotsKept => primary_state.moves.slots_kept(now),
                    _ => {}
                }
            }
        }
    }

    pub fn poll(&mut self, now: Duration, log: LogState) -> Vec<Order> {
        let mut orders = Vec::new();
        self.next_poll = now + IDLE_TICK;
        self.assignment = log.assignment;
        self.assume_role(&mut orders);
        let local_routing = self.govern(now, log, &mut orders);
        let routed = (self.topology.version, local_routing);
        if routed != self.routed {
            // Commands must be held or redirected before anything relies on that.
            orders.insert(0, Order::Route(routed.1.clone()));
            self.routed = routed;
        }
        if let Some(assignment) = self.unrecorded_assignment() {
            // Earlier still, so that no write precedes the assignment that it was made under.
            orders.insert(0, Order::Record(assignment));
        }
        self.disclose_history();
        if self.role_state != self.reported {
            self.reported = self.role_state.clone();
            orders.push(Order::Report);
        }
        orders
    }

    /// The time at which to poll, if nothing happens before.
    pub fn next_poll(&self) -> Duration {
        self.next_poll
    }

    /// Adds the replicas' lag to `vitals`.
    pub fn report(&mut self, now: Duration, mut vitals: Vitals) -> Report {
        self.serial += 1;
        vitals.replicas =
            self.primary_state.as_ref().map_or_else(Vec::new, |it| it.in_sync.lags(now, vitals.position.offset));
        vitals.faults.extend(self.is_ahead.then_some(Fault::OutdatedTopology));
        let node = self.profile.id;
        let run = self.profile.run;
        let role_state = self.reported.clone();
        Report { cluster: self.cluster, node, run, serial: self.serial, role_state, vitals }
    }

    /// What to send any sentinel, again and again, for as long as there is anything.
    pub fn registration(&self, now: Duration) -> Option<Request> {
        let is_on_record = self.topology.nodes.get(&self.profile.id).is_some_and(|node| node.profile == self.profile);
        let request = || Request::Register { cluster: self.cluster, profile: self.profile.clone() };
        (!is_on_record || now > self.pinged + FORGOTTEN_AFTER).then(request)
    }

    /// Whether this is a primary whose resignation would lead to a handover.
    pub fn can_be_relieved(&self, now: Duration) -> bool {
        let led = self.shard().filter(|shard| shard.is_led_by(self.profile.id));
        now < self.quorum_until && led.is_some_and(|shard| shard.replicas().any(|id| self.topology.is_in_sync(id)))
    }

    /// Whether the node refuses its role, because its log is ahead of the topology.
    pub fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    /// The shard in which this run has a role.
    pub fn shard(&self) -> Option<&Shard> {
        self.topology.shard_of(self.profile.id).filter(|_| self.topology.is_current(self.profile.incarnation()))
    }

    fn learn(&mut self, update: Update) {
        let is_ours = self.cluster.is_none() || self.cluster == update.changes.cluster;
        if is_ours && Arc::make_mut(&mut self.topology).apply(update) {
            self.cluster = self.topology.cluster;
        }
    }

    fn assume_role(&mut self, orders: &mut Vec<Order>) {
        let mut role = match self.shard() {
            None => Role::None,
            Some(shard) if shard.election.is_some() => Role::Fenced(shard.epoch),
            Some(shard) if shard.primary == self.profile.id => Role::Primary(shard.epoch),
            Some(shard) => {
                Role::Replica { epoch: shard.epoch, primary: self.topology.primary_of(shard).profile.address.clone() }
            }
        };
        // A replica that carries on may hear of a move through the log first, so it is no judge of the topology.
        let keeps_following = role == self.role && matches!(role, Role::Replica { .. });
        self.is_ahead = !keeps_following
            && self.topology.is_current(self.profile.incarnation())
            && self.assignment.is_some_and(|logged| logged.is_ahead_of(&self.topology));
        if let Some(shard) = self.shard().filter(|_| self.is_ahead) {
            role = Role::Fenced(shard.epoch);
        }
        if role == self.role {
            return;
        }
        if let Some(primary_state) = self.primary_state.take() {
            primary_state.moves.abandon(orders);
        }
        let is_dissolved = self.shard.is_some_and(|shard| !self.topology.shards.contains_key(&shard));
        let is_released = is_dissolved && !self.profile.cluster_enabled;
        orders.push(match (role.clone(), std::mem::replace(&mut self.role, role)) {
            (Role::None, Role::Primary(_)) if is_released => Order::Release(None),
            (Role::None, Role::Replica { primary, .. }) if is_released => Order::Release(Some(primary)),
            (Role::None, _) => Order::Fence(self.topology.epoch),
            (Role::Fenced(epoch), _) => Order::Fence(epoch),
            (Role::Replica { epoch, primary }, _) => Order::Follow { epoch, primary },
            (Role::Primary(epoch), _) => Order::Lead(epoch),
        });
        self.shard = self.shard().map(|shard| shard.id);
        let RoleState { version, resigning, orphaned, .. } = std::mem::take(&mut self.role_state);
        self.role_state = RoleState { version, resigning, orphaned, ..RoleState::default() };
    }

    fn take_office(&mut self, now: Duration, epoch: Epoch, promised_until: Option<Duration>) {
        let Some(shard) = self.shard().filter(|shard| shard.epoch == epoch) else { return };
        let moves = Moves::new();
        let elected = self.not_before.max(promised_until.unwrap_or_default());
        self.not_before = match shard.succession {
            Succession::Agreed => Duration::ZERO,
            Succession::Elected => elected,
            Succession::Appointed => elected.max(lease::outlived(now, self.lease_length)),
        };
        self.primary_state =
            Some(PrimaryState { epoch, in_sync: InSyncTracker::new(now), moves, draining: None, assignment: None });
    }

    /// A primary's assignment, if it has changed. The log stands still while it is drained.
    fn unrecorded_assignment(&mut self) -> Option<Assignment> {
        let primary_state = self.primary_state.as_mut().filter(|primary_state| primary_state.draining.is_none())?;
        let assignment = Assignment::of(&self.topology, self.topology.shard_of(self.profile.id)?);
        (primary_state.assignment.replace(assignment) != Some(assignment)).then_some(assignment)
    }

    /// Tells the sentinels what they need to notice that their state, or this log, is not what they take it for.
    fn disclose_history(&mut self) {
        self.role_state.shard = self.topology.shard_of(self.profile.id).map(|shard| (shard.id, shard.version));
        let is_foreign = self.shard().zip(self.assignment).is_some_and(|(shard, it)| !it.is_of(&self.topology, shard));
        self.role_state.assignment = self.assignment.filter(|_| self.is_ahead || is_foreign || self.role == Role::None);
        if is_foreign && let Some(fenced) = &mut self.role_state.fenced {
            // However long another shard's log is, it must not win this one's election.
            fenced.whole = false;
        }
    }

    /// A primary's round.
    fn govern(&mut self, now: Duration, log: LogState, orders: &mut Vec<Order>) -> LocalRouting {
        let topology = &*self.topology;
        let (Some(primary_state), Some(shard)) = (&mut self.primary_state, topology.shard_of(self.profile.id)) else {
            return LocalRouting::default();
        };
        let may_admit = now < self.quorum_until && shard.handover.is_none();
        primary_state.in_sync.review(now, topology, shard, log, may_admit);
        if primary_state.in_sync.enforce(now, shard, now >= self.not_before, orders) {
            self.role_state.serving = Some(primary_state.epoch);
        }
        self.role_state.proposal = primary_state.in_sync.proposal().cloned();
        self.role_state.unheard = primary_state.in_sync.unheard().to_vec();

        let held = primary_state.moves.review(now, topology, shard, orders);
        self.role_state.export = primary_state.moves.export();

        // A primary that has not served yet may still be waiting out its predecessor, which its successor would not.
        let handover = shard.handover.as_ref().filter(|_| now >= self.not_before);
        let draining = handover.map(|handover| handover.id);
        if draining != primary_state.draining {
            match handover {
                Some(handover) => {
                    // A last record, so that even an idle shard's successor has to show that it can apply and write.
                    orders.push(Order::Record(Assignment::of(topology, shard)));
                    let successor = topology.nodes[&handover.to].profile.incarnation();
                    orders.push(Order::Drain { handover: handover.id, successor });
                }
                None => orders.push(Order::Resume),
            }
            primary_state.draining = draining;
            self.role_state.drained = None;
        }

        if shard.members.len() > 1 {
            self.next_poll = now + PRIMARY_TICK;
        }
        if now < self.not_before {
            self.next_poll = self.next_poll.min(self.not_before);
        }
        LocalRouting { leads: shard.handover.is_none(), held }
    }
}
