//! Who this node is among the others, as far as the data plane needs to know.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use picket_protocol::topology::{Incarnation, Topology};
use tokio::sync::watch;

use crate::log::Locked;

pub struct Membership {
    pub me: Incarnation,
    is_watched: AtomicBool,
    routed: watch::Sender<Arc<Topology>>,
}

impl Membership {
    pub fn new(me: Incarnation, is_watched: bool) -> Self {
        Self { me, is_watched: AtomicBool::new(is_watched), routed: watch::Sender::default() }
    }

    /// Whether the node's role is the sentinels' to give.
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(SeqCst)
    }

    pub fn set_watched(&self, is_watched: bool) {
        self.is_watched.store(is_watched, SeqCst);
    }

    /// The topology that the engine routes by.
    pub fn topology(&self) -> Arc<Topology> {
        self.routed.borrow().clone()
    }

    pub fn set_topology(&self, _: Locked, topology: Arc<Topology>) {
        self.routed.send_replace(topology);
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Topology>> {
        self.routed.subscribe()
    }
}
