//! Runs the watcher, which decides everything about nodes and does nothing: tells it who leads, and carries out its
//! actions.

use std::collections::BTreeMap;
use std::sync::Arc;

use picket_protocol::control::Opinion;
use picket_protocol::topology::{self, Address, SentinelId};
use picket_rules::{Action, Event};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::sleep_until;

use crate::events::EventPublisher;
use crate::nodes::NodeLinks;
use crate::{Sentinel, peers, raft};

struct Driver {
    sentinel: Arc<Sentinel>,
    nodes: NodeLinks,
    pings: BTreeMap<Address, AbortHandle>,
    opinion: watch::Sender<Opinion>,
    leader: Option<SentinelId>,
    members: Vec<topology::Sentinel>,
    publisher: EventPublisher,
}

/// Runs for as long as the sentinel does.
pub async fn drive(sentinel: Arc<Sentinel>) {
    let mut committed = sentinel.committed.clone();
    let mut driver = Driver {
        nodes: NodeLinks::default(),
        pings: BTreeMap::new(),
        opinion: watch::Sender::new(Opinion { from: sentinel.id, ..Opinion::default() }),
        leader: None,
        members: Vec::new(),
        publisher: EventPublisher::new(&sentinel),
        sentinel: Arc::clone(&sentinel),
    };
    driver.follow_commits();
    loop {
        driver.act().await;
        let due = sentinel.started + sentinel.consult(|watcher, _, _| watcher.next_poll());
        tokio::select! {
            biased;
            Ok(()) = committed.changed() => driver.follow_commits(),
            () = sleep_until(due.into()) => driver.look_around(),
            () = sentinel.news.notified() => {}
        }
    }
}

impl Driver {
    fn follow_commits(&mut self) {
        self.nodes.follow(&self.sentinel, &self.sentinel.image().state.topology);
        self.look_around();
    }

    fn look_around(&mut self) {
        self.follow_leadership();
        self.follow_peers();
        // The states on the way to the present would send subscribers to former primaries.
        if self.sentinel.has_caught_up() || !self.sentinel.peers.is_anyone_ahead() {
            self.publisher.publish_changes(&self.sentinel);
        }
    }

    fn follow_leadership(&mut self) {
        let leader = self.sentinel.leader();
        let members = self.sentinel.members();
        if leader != self.leader {
            match members.iter().find(|member| Some(member.id) == leader) {
                Some(member) => tracing::info!("the sentinel at {} leads", member.address),
                None => tracing::info!("the sentinels have no leader"),
            }
        }
        if leader != self.leader || members != self.members {
            self.sentinel.observe(Event::Raft { leader, members: members.clone() });
            self.leader = leader;
            self.members = members;
        }
    }

    fn follow_peers(&mut self) {
        let Sentinel { peers, raft, .. } = &*self.sentinel;
        let places = peers.places(&raft::membership(raft));
        for (_, task) in self.pings.extract_if(.., |address, _| !places.contains(address)) {
            task.abort();
        }
        for address in places {
            self.pings.entry(address).or_insert_with_key(|address| {
                tokio::spawn(peers::ping(Arc::clone(peers), address.clone(), self.opinion.subscribe())).abort_handle()
            });
        }
    }

    async fn act(&mut self) {
        for action in self.sentinel.consult(|watcher, now, state| watcher.poll(now, state)) {
            match action {
                Action::Send(node, message) => self.nodes.send(node, message),
                Action::Broadcast(opinion) => drop(self.opinion.send_replace(opinion)),
                // It fails only once Raft has stopped, and that ends the process.
                Action::Propose(command) => drop(self.sentinel.raft.client_write_ff(command, None).await),
            }
        }
    }
}
