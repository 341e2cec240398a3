//! A control link to every node: what the watcher wants said goes out, and what the node reports comes back to it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::{Report, ToNode};
use picket_protocol::topology::{Address, NodeId, Profile, RunId, Topology};
use picket_rules::Event;
use picket_runtime::link::{Channel, DialError, Kind, Redial};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::Sentinel;
use crate::peers::REDIAL_PAUSES;

/// A link this quiet is dialled afresh: after a partition, TCP can take minutes to retry on the old one.
const QUIET_LIMIT: Duration = Duration::from_secs(2);

/// Messages that wait for a node that is not reading. The watcher repeats whatever is dropped beyond them.
const OUTBOX: usize = 16;

type ControlChannel = Channel<Report, ToNode>;

#[derive(Default)]
pub struct NodeLinks(BTreeMap<NodeId, Link>);

struct Link {
    run: RunId,
    address: Address,
    outbox: mpsc::Sender<ToNode>,
    task: AbortHandle,
}

impl NodeLinks {
    /// Keeps one link to each node, and starts over with a node that has restarted or moved.
    pub fn follow(&mut self, sentinel: &Arc<Sentinel>, topology: &Topology) {
        self.0.retain(|id, link| {
            topology
                .nodes
                .get(id)
                .is_some_and(|node| node.profile.run == link.run && node.profile.address == link.address)
        });
        for (&id, node) in &topology.nodes {
            self.0.entry(id).or_insert_with(|| Link::open(sentinel, &node.profile));
        }
    }

    pub fn send(&self, node: NodeId, message: ToNode) {
        if let Some(link) = self.0.get(&node) {
            link.outbox.try_send(message).ok();
        }
    }
}

impl Link {
    fn open(sentinel: &Arc<Sentinel>, profile: &Profile) -> Self {
        let (outbox, queue) = mpsc::channel(OUTBOX);
        let task = tokio::spawn(keep_open(Arc::clone(sentinel), profile.id, profile.address.clone(), queue));
        Self { run: profile.run, address: profile.address.clone(), outbox, task: task.abort_handle() }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Sends one message to whichever node is at `address`, and gives its answer.
pub async fn call(sentinel: &Sentinel, address: &Address, message: ToNode) -> Result<Report, DialError> {
    let mut channel = dial(sentinel, address).await?;
    Ok(timeout(QUIET_LIMIT, channel.call(message)).await.map_err(io::Error::from)??)
}

/// The report of whichever node is at `address`. It needs none of the node's passwords.
pub async fn ask_for_report(sentinel: &Sentinel, address: &Address) -> Result<Report, DialError> {
    // A ping for no run in particular changes nothing.
    call(sentinel, address, ToNode::Ping { run: RunId::default(), quorum: false }).await
}

async fn dial(sentinel: &Sentinel, address: &Address) -> Result<ControlChannel, DialError> {
    Channel::dial(address.endpoint(), Kind::Control, sentinel.guard.secret.as_ref()).await
}

async fn keep_open(sentinel: Arc<Sentinel>, node: NodeId, address: Address, mut queue: mpsc::Receiver<ToNode>) {
    let mut redial = Redial::new(REDIAL_PAUSES);
    loop {
        redial.wait().await;
        match dial(&sentinel, &address).await {
            Ok(channel) => {
                while queue.try_recv().is_ok() {}
                sentinel.observe(Event::Connected(node));
                converse(&sentinel, node, channel, &mut queue).await;
            }
            Err(error) if error.nobody_listens() => sentinel.observe(Event::Refused(node)),
            Err(error) if error.is_refusal() => {
                redial.warn_once(format!("the node at {address} refuses a link: {error}"))
            }
            // One that cannot be reached is reported as down.
            Err(_) => {}
        }
    }
}

/// Returns when the link fails.
async fn converse(sentinel: &Sentinel, node: NodeId, channel: ControlChannel, queue: &mut mpsc::Receiver<ToNode>) {
    let Channel { mut receiver, mut sender } = channel;
    let speak = async {
        while let Some(message) = queue.recv().await
            && sender.send(message).await.is_ok()
        {}
    };
    let listen = async {
        while let Ok(Ok(report)) = timeout(QUIET_LIMIT, receiver.receive()).await {
            sentinel.observe(Event::Report { link: node, report: Box::new(report) });
        }
    };
    tokio::select! {
        () = speak => {}
        () = listen => {}
    }
}
