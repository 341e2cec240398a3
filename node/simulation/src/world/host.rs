//! A machine that runs a node, and what can be done to it and seen of it from outside.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use picket_engine::Engine;
use picket_protocol::control::{Report, ToNode};
use picket_protocol::topology::{Epoch, Incarnation, NodeId};
use picket_rules::Event;
use picket_runtime::link::Kind;

use super::clients::Pipeline;
use super::keys::{Writes, is_served_by, names_of};
use super::network::{Message, Network, address_of, ms};
use super::promises::Reply;
use super::{ConfirmWrites, Setup};
use crate::config::{Config, Settings};
use crate::kernel::disk::{Condition, DATA_FOLDER, Disk, Entry};
use crate::kernel::scheduler::{self, ProcessId};
use crate::kernel::tasks::{self, Blocking};
use crate::kernel::tcp::{self, Payload, Segment, SocketId};
use crate::kernel::{Place, machine};
use crate::node::{Node, shutdown};
use crate::replication::Role;
use crate::shard::{Runtimes, users};
use crate::system::net::Stream;
use crate::system::task::Handle;

/// A node with this many pipelines unanswered gets no more, as if its clients' pools were used up.
const MOST_UNANSWERED: usize = 24;
const LARGEST_SKEW_MS: u64 = 40;

/// How a process ends, from the mildest way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Kill,
    PowerCut,
    /// The data folder is put back from its [backup](Host::back_up).
    RestoredFolder,
    LostDisk,
}

/// What the nodes' threads leave for the world.
pub(super) enum Notice {
    Replied { host: usize, reply: Box<Reply> },
    ShutDown { host: usize },
    FailedToStart { host: usize, error: String },
}

pub(super) type Notices = Rc<RefCell<Vec<Notice>>>;

pub struct Host {
    /// As of its last start.
    pub id: NodeId,
    pub priority: u32,
    index: usize,
    setup: Setup,
    process: Option<Process>,
    backup: Option<Disk>,
    notices: Notices,
}

struct Process {
    id: ProcessId,
    node: Arc<Node>,
    is_listening: Rc<Cell<bool>>,
    is_engine_stuck: Rc<Cell<bool>>,
    /// Each unanswered pipeline holds a clone.
    unanswered: Rc<()>,
    /// By the sentinel, and the node that it believes it has dialled.
    control_links: BTreeMap<(Place, NodeId), SocketId>,
}

impl Host {
    pub(super) fn new(index: usize, setup: Setup, notices: Notices, network: &mut Network) -> Self {
        machine::with(index, |machine| machine.skew_ms = network.rng.u64(..LARGEST_SKEW_MS));
        Self { id: NodeId::default(), priority: 100, index, setup, process: None, backup: None, notices }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(super) fn start(&mut self) {
        if self.is_running() {
            return;
        }
        machine::with(self.index, |machine| machine.has_power = true);
        let id = scheduler::new_process(self.index);
        let is_listening = Rc::new(Cell::new(false));
        let node = scheduler::enter(id, || {
            let runtimes =
                Runtimes { control: Handle::start(Blocking::Forbidden), workers: Handle::start(Blocking::Allowed) };
            let node = Node::open(self.config(), &[], runtimes).expect("its identity can be read");
            let host = self.index;
            let own = node.clone();
            let is_listening = is_listening.clone();
            let notices = self.notices.clone();
            scheduler::spawn(move || {
                let notice = match run(&own, &is_listening) {
                    Ok(()) => Notice::ShutDown { host },
                    Err(error) => Notice::FailedToStart { host, error: error.to_string() },
                };
                if !scheduler::current().is_dead {
                    notices.borrow_mut().push(notice);
                }
            });
            node
        });
        self.id = node.shard.membership.me.node;
        self.process = Some(Process {
            id,
            node,
            is_listening,
            is_engine_stuck: Rc::default(),
            unanswered: Rc::default(),
            control_links: BTreeMap::new(),
        });
    }

    fn config(&self) -> Config {
        static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);
        let sentinel = |index| address_of(Place::Sentinel(index)).to_string();
        let config = Config::from(Settings {
            dir: DATA_FOLDER.into(),
            cluster_announce_ip: Some(Place::Node(self.index).host_name()),
            sentinels: (0..self.setup.sentinels).map(sentinel).collect(),
            cluster_enabled: self.setup.is_cluster,
            ..DEFAULTS.clone()
        });
        let confirm_writes = match self.setup.confirm_writes {
            ConfirmWrites::Claims => "claims",
            ConfirmWrites::All => "all",
            ConfirmWrites::Broken => "none",
        };
        // Set by name, they are the node's own, which the cluster's shared settings do not replace.
        let own = [
            ("appendonly", if self.setup.is_persistent { "yes" } else { "no" }),
            ("replica-priority", &self.priority.to_string()),
            ("confirm-writes", confirm_writes),
        ];
        config.set(own).expect("these are settings");
        config
    }

    pub(super) fn end(&mut self, ending: Ending, network: &mut Network) {
        let Some(process) = self.process.take() else { return };
        let place = Place::Node(self.index);
        if ending == Ending::PowerCut {
            machine::with(self.index, |machine| machine.cut_power());
        } else {
            for &(sentinel, link) in process.control_links.keys() {
                network.send(place, sentinel, Message::Watch(Event::Refused(link)));
            }
        }
        scheduler::kill(process.id);
        tcp::close_all(process.id);
        scheduler::enter(process.id, || {
            tasks::abort_all(process.id);
            drop(process.node);
        });
        match ending {
            Ending::Kill | Ending::PowerCut => {}
            Ending::RestoredFolder => self.restore_backup(),
            Ending::LostDisk => {
                self.backup = None;
                machine::with(self.index, |machine| machine.disk = Disk::default());
            }
        }
    }

    /// As by SIGTERM. The process ends once it has handed over and closed its log.
    pub fn shut_down(&self) {
        self.with_node(|node| {
            let own = node.clone();
            node.shard.runtimes.control.spawn(async move { own.shutdown.request(shutdown::Options::default()).await });
        });
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        match &self.process {
            Some(process) if is_paused => scheduler::pause(process.id),
            Some(process) => scheduler::resume(process.id),
            None => {}
        }
    }

    /// Has one batch hold the engine until [`Self::free_engine`], as a long command does.
    pub fn wedge_engine(&self) {
        let Some(Process { id, node, is_engine_stuck, .. }) = &self.process else { return };
        let node = node.clone();
        let is_stuck = is_engine_stuck.clone();
        is_stuck.set(true);
        let hold = move |_: &mut Engine| {
            while is_stuck.get() && !scheduler::current().is_dead {
                scheduler::sleep(ms(10));
            }
        };
        scheduler::enter(*id, || scheduler::spawn(move || node.shard.with_engine(hold)));
    }

    pub fn free_engine(&self) {
        if let Some(process) = &self.process {
            process.is_engine_stuck.set(false);
        }
    }

    /// Lets each batch of background work, such as a replica's replay, take up to that long.
    pub fn set_batch_time(&self, longest: Duration) {
        machine::with(self.index, |machine| machine.batch_time = longest);
    }

    pub fn set_disk(&self, condition: Condition) {
        machine::with(self.index, |machine| machine.disk.condition = condition);
    }

    /// As by `BGREWRITEAOF`.
    pub fn rewrite_log(&self) {
        if self.setup.is_persistent {
            self.with_node(|node| node.rewriter.request_rewrite());
        }
    }

    /// Copies the data folder as it is at this instant.
    pub fn back_up(&mut self) {
        self.backup = Some(machine::with(self.index, |machine| machine.disk.copy()));
    }

    /// Does nothing if there is none.
    pub fn restore_backup(&self) {
        assert!(!self.is_running(), "a folder is restored while its node is stopped");
        if let Some(backup) = &self.backup {
            machine::with(self.index, |machine| machine.disk = backup.copy());
        }
    }

    pub fn incarnation(&self) -> Option<Incarnation> {
        self.with_node(|node| node.shard.membership.me)
    }

    /// The epoch that the node leads in, as far as it knows.
    pub fn led_epoch(&self) -> Option<Epoch> {
        match self.with_node(|node| node.replication.role())? {
            Role::Primary(epoch) => epoch,
            _ => None,
        }
    }

    pub fn has_lease(&self) -> bool {
        self.with_node(|node| node.shard.gate.has_lease()) == Some(true)
    }

    /// How many of its clients wait for a reply.
    pub fn unanswered(&self) -> usize {
        self.process.as_ref().map_or(0, |process| Rc::strong_count(&process.unanswered) - 1)
    }

    /// Whether the topology that the node has says that the key is its shard's.
    pub(super) fn believes_it_owns(&self, key: usize) -> bool {
        let topology = self.with_node(|node| node.shard.membership.topology());
        topology.is_some_and(|topology| topology.shard_of(self.id).is_some_and(|shard| is_served_by(shard, key)))
    }

    /// Whether a cluster node has anything in the key's slot. `None` while its engine is busy.
    pub(super) fn has_key(&self, key: usize) -> Option<bool> {
        self.with_engine(|engine| engine.keyspace.count_in_slot(names_of(key).slot) > 0)
    }

    pub(super) fn log_end(&self) -> Option<u64> {
        self.with_node(|node| node.shard.log.end())
    }

    pub(super) fn digest(&self) -> Option<u64> {
        self.with_engine(|engine| engine.keyspace.digest())
    }

    /// The writes to a key that are in the node's memory, whether it serves them or not.
    pub fn in_memory(&self, key: usize) -> Writes {
        let snapshot = self.with_engine(|engine| {
            let mut slices = Vec::new();
            engine.keyspace.begin_snapshot(None).expect("no other snapshot runs");
            while engine.keyspace.advance_snapshot(64 << 10, &mut slices) {}
            engine.keyspace.end_snapshot();
            slices.into_iter().flat_map(|slice| slice.bytes).collect::<Vec<u8>>()
        });
        Writes::found_in(key, &snapshot.expect("the node runs, and its engine is free"))
    }

    /// The writes to a key that are in files which the node has kept for its operator.
    pub fn set_aside(&self, key: usize) -> Writes {
        let is_in_use =
            |name: &str| ["/log/", "/dump.rdb"].iter().any(|own| name[DATA_FOLDER.len()..].starts_with(own));
        let mut writes = Writes::default();
        machine::with(self.index, |machine| {
            for (name, entry) in machine.disk.below(DATA_FOLDER) {
                if let Entry::File(inode) = entry
                    && !is_in_use(name)
                {
                    writes |= Writes::found_in(key, &inode.lock().bytes);
                }
            }
        });
        writes
    }

    pub(super) fn has_room_for_client(&self) -> bool {
        self.unanswered() < MOST_UNANSWERED
    }

    pub(super) fn send(&self, pipeline: Pipeline) {
        let Some(Process { node, unanswered, .. }) = &self.process else { return };
        let Self { index: host, setup, .. } = *self;
        let shard = node.shard.clone();
        let notices = self.notices.clone();
        let unanswered = unanswered.clone();
        node.shard.runtimes.workers.spawn(async move {
            let reply = pipeline.run(&shard, setup).await;
            notices.borrow_mut().extend(reply.map(|reply| Notice::Replied { host, reply: Box::new(reply) }));
            drop(unanswered);
        });
    }

    pub(super) fn receive(&mut self, from: Place, message: Message, network: &mut Network) {
        if !machine::with(self.index, |machine| machine.has_power) {
            return;
        }
        let place = Place::Node(self.index);
        let listening = self.process.as_mut().filter(|process| process.is_listening.get());
        match (listening, message) {
            (Some(process), Message::Control { link, message }) => process.receive_control(from, link, message),
            (None, Message::Control { link, .. }) => network.send(place, from, Message::Watch(Event::Refused(link))),
            (Some(process), Message::Segment(Segment { sender, payload: Payload::Open(kind), .. })) => {
                process.accept(from, sender, kind);
            }
            (Some(process), Message::Segment(Segment { sender, payload: Payload::Connect, .. })) => {
                process.accept_client(from, sender);
            }
            (None, Message::Segment(Segment { sender, payload: Payload::Open(_) | Payload::Connect, .. })) => {
                network.answer(place, from, sender, Payload::Reset);
            }
            (_, Message::Segment(segment)) => tcp::deliver(segment),
            (_, message) => unreachable!("{message:?} is not for a node"),
        }
    }

    /// What a sentinel gets for a segment that the node has sent it. `None` if the link ended with its process.
    pub(super) fn translate(&self, mut segment: Segment) -> Option<Message> {
        let Payload::Message(message) = segment.payload else { return Some(Message::Segment(segment)) };
        match message.downcast::<Report>() {
            Ok(report) => {
                let mut links = self.process.as_ref()?.control_links.iter();
                let (&(_, link), _) = links.find(|&(_, &socket)| Some(socket) == segment.sender)?;
                Some(Message::Watch(Event::Report { link, report }))
            }
            Err(request) => {
                segment.payload = Payload::Message(request);
                Some(Message::Segment(segment))
            }
        }
    }

    fn with_node<T>(&self, look: impl FnOnce(&Arc<Node>) -> T) -> Option<T> {
        self.process.as_ref().map(|process| scheduler::enter(process.id, || look(&process.node)))
    }

    /// `None` while the engine is busy.
    fn with_engine<T>(&self, look: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.with_node(|node| node.shard.with_engine_within(Duration::ZERO, look))?
    }
}

/// The main thread, as in `server::run`.
fn run(node: &Arc<Node>, is_listening: &Cell<bool>) -> Result<(), Box<dyn std::error::Error>> {
    users::load(&node.shard)?;
    node.start(|| is_listening.set(true))?;
    shutdown::wait(node);
    Ok(())
}

impl Process {
    /// A paused process accepts nothing, since it is the process that answers the opening of a link.
    fn accept(&self, from: Place, peer: Option<SocketId>, kind: Kind) {
        let connections = self.node.connections.clone();
        let serve = async move { connections.serve(kind, Stream::of(tcp::accept(from, peer))).await };
        self.node.shard.runtimes.control.spawn(serve);
    }

    /// Its kernel accepts even while the process is paused.
    fn accept_client(&self, from: Place, peer: Option<SocketId>) {
        let connections = self.node.connections.clone();
        let socket = Stream::of(scheduler::enter(self.id, || tcp::accept(from, peer)));
        self.node.shard.runtimes.workers.spawn(async move { connections.serve_client(socket).await });
    }

    /// A sentinel's link is opened by its first message.
    fn receive_control(&mut self, sentinel: Place, link: NodeId, message: ToNode) {
        let open = self.control_links.get(&(sentinel, link)).copied().filter(|socket| !socket.is_closed());
        let socket = open.unwrap_or_else(|| {
            let socket = scheduler::enter(self.id, || tcp::accept(sentinel, None));
            self.node
                .shard
                .runtimes
                .control
                .spawn(self.node.connections.clone().serve(Kind::Control, Stream::of(socket)));
            self.control_links.insert((sentinel, link), socket);
            socket
        });
        tcp::deliver(Segment { sender: None, receiver: Some(socket), payload: Payload::Message(Box::new(message)) });
    }
}
