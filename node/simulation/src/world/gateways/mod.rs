//! A machine that runs a gateway, with the clients that talk to it.

mod client;
mod ledger;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use picket_protocol::gateway::ShardMap;
use picket_protocol::resp::OwnedArgs;
use picket_rules::State;

use self::client::Client;
pub use self::client::Complaint;
pub(super) use self::client::MayLose;
use super::host::Ending;
use super::network::{Message, Network, ms};
use crate::gateway::{Gateway, GatewaySetup};
use crate::kernel::scheduler::{self, ProcessId};
use crate::kernel::tasks::{self, Blocking};
use crate::kernel::{Place, machine, tcp, up_to};
use crate::routing::Map;
use crate::system::clock::Instant;
use crate::system::task::Handle;
use crate::system::timer::sleep;

/// One client for each. In a cluster the last two are whole, and begin on different shards.
const DATABASES: [usize; 3] = [0, 1, 2];
/// Spreads the pipelines between two beats.
const LONGEST_HESITATION: Duration = ms(10);

pub struct GatewayHost {
    /// All the error replies that its clients have had.
    pub complaints: Vec<Complaint>,
    place: Place,
    machine: usize,
    setup: GatewaySetup,
    /// The sentinel group that it serves, if it is no cluster.
    group: Option<String>,
    process: Option<Process>,
    clients: [Client; DATABASES.len()],
    /// Its clients write no more, and read all that they have written.
    is_winding_down: bool,
}

struct Process {
    id: ProcessId,
    runtime: Handle,
    gateway: Rc<Gateway>,
    /// That of the topology which its map shows.
    version: Option<u64>,
    deliveries: Rc<RefCell<Vec<Delivery>>>,
}

/// The replies to a pipeline.
struct Delivery {
    client: usize,
    replies: Vec<u8>,
    waited: Duration,
}

impl GatewayHost {
    pub(super) fn new(index: usize, setup: GatewaySetup, group: Option<String>) -> Self {
        let place = Place::Gateway(index);
        Self {
            complaints: Vec::new(),
            place,
            machine: machine::add(place),
            setup,
            group,
            process: None,
            clients: DATABASES.map(|database| Client::new(index, database)),
            is_winding_down: false,
        }
    }

    /// Does nothing if it runs.
    pub(super) fn start(&mut self) {
        self.process.get_or_insert_with(|| {
            machine::with(self.machine, |machine| machine.has_power = true);
            let id = scheduler::new_process(self.machine);
            Process {
                id,
                runtime: scheduler::enter(id, || Handle::start(Blocking::Forbidden)),
                gateway: Rc::new(Gateway::new(self.setup, self.group.is_none())),
                version: None,
                deliveries: Rc::default(),
            }
        });
    }

    pub(super) fn end(&mut self, ending: Ending) {
        let Some(Process { id, gateway, .. }) = self.process.take() else { return };
        if ending == Ending::PowerCut {
            machine::with(self.machine, |machine| machine.cut_power());
        }
        scheduler::kill(id);
        tcp::close_all(id);
        scheduler::enter(id, || {
            tasks::abort_all(id);
            drop(gateway);
        });
        self.clients.iter_mut().for_each(Client::hang_up);
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        match &self.process {
            Some(process) if is_paused => scheduler::pause(process.id),
            Some(process) => scheduler::resume(process.id),
            None => {}
        }
    }

    pub(super) fn reset_links(&self) {
        if let Some(process) = &self.process {
            tcp::reset_all(process.id);
        }
    }

    pub(super) fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    pub(super) fn has_wound_down(&self) -> bool {
        self.clients.iter().all(|client| client.is_done)
    }

    /// Whether it runs, and has an older map than a sentinel with this state would give it.
    pub(super) fn is_behind(&self, state: &State) -> bool {
        self.process.as_ref().is_some_and(|process| process.version < Some(state.topology.version))
    }

    pub(super) fn receive(&mut self, message: Message) {
        match message {
            Message::Segment(segment) if machine::with(self.machine, |machine| machine.has_power) => {
                tcp::deliver(segment);
            }
            Message::Committed(state) if self.is_behind(&state) => {
                let process = self.process.as_mut().expect("it runs");
                let ShardMap { cluster, version, shards, .. } = ShardMap::of(&state.topology, self.group.as_deref());
                process.version = Some(version);
                let map = Map::new(cluster.unwrap_or_default(), shards, self.group.is_none());
                process.gateway.map.send_replace(Rc::new(map));
            }
            _ => {}
        }
    }

    /// Has some of the clients that do not wait send a pipeline.
    pub(super) fn beat(&mut self, network: &mut Network) {
        let Some(process) = &self.process else { return };
        for (index, client) in self.clients.iter_mut().enumerate() {
            if !client.is_waiting() && !client.is_done && network.rng.bool() {
                let requests =
                    if self.is_winding_down { client.last_pipeline() } else { client.any_pipeline(&mut network.rng) };
                process.forward(index, client.database, requests);
            }
        }
    }

    pub(super) fn has_replies(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.deliveries.borrow().is_empty())
    }

    /// Hands its clients their replies. Returns the promise that one of those breaks, if any does.
    pub(super) fn check_replies(&mut self, may_lose: MayLose) -> Result<(), String> {
        for Delivery { client, replies, waited } in self.process.iter().flat_map(|process| process.deliveries.take()) {
            let client = &mut self.clients[client];
            let errors = client
                .receive(&replies, may_lose)
                .map_err(|broken| format!("at {} in database {}, {broken}", self.place.host_name(), client.database))?;
            let follows_loss = may_lose == MayLose::Anything;
            self.complaints.extend(errors.into_iter().map(|text| Complaint { text, waited, follows_loss }));
        }
        Ok(())
    }
}

impl Process {
    fn forward(&self, client: usize, database: usize, requests: Vec<OwnedArgs>) {
        let gateway = self.gateway.clone();
        let deliveries = self.deliveries.clone();
        self.runtime.spawn(async move {
            sleep(up_to(LONGEST_HESITATION)).await;
            let began = Instant::now();
            let replies = gateway.forward(database, &requests).await;
            deliveries.borrow_mut().push(Delivery { client, replies, waited: began.elapsed() });
        });
    }
}
