//! Feeds the member machine, and carries out its quick orders. Nothing here waits for the engine or the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{iter, mem};

use picket_protocol::control::{ExportProgress, Report, Vitals};
use picket_protocol::topology::{Address, Cause, Profile};
use picket_rules::member::{Input, LogState, Member, Order};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

use super::links;
use super::routing::Placement;
use super::steward::{self, Task};
use crate::replication::{self, Event};
use crate::{Node, clock, health};

const MEMORY_FRESH_FOR: Duration = Duration::from_millis(250);

pub(super) struct Driver {
    pub member: Member,
    /// The address by which the sentinels were first reached, for a node that listens on all of its addresses.
    own_host: Option<String>,
    tasks: UnboundedSender<Task>,
    /// Whether a primary that is cut off has sent its clients to look for another.
    has_closed_clients: bool,
    resigning: Option<Cause>,
    /// When the timer will next fire.
    alarm: Option<Duration>,
    /// The allocator is asked only now and then: when it is next asked, and what it last said.
    used_memory: (Duration, u64),
}

/// Call it once the data is loaded.
pub fn start(node: &Arc<Node>) {
    let (tasks, queue) = mpsc::unbounded_channel();
    let (now, settings, cluster) = (clock::uptime(), node.config.get(), node.cluster.identity.lock().cluster);
    let member = Member::new(profile(node, None), cluster, settings.replica_max_lag_ms, now);
    let (own_host, has_closed_clients, resigning, alarm, used_memory) = Default::default();
    *node.cluster.driver.lock() =
        Some(Driver { member, own_host, tasks, has_closed_clients, resigning, alarm, used_memory });
    let (node, control) = (node.clone(), &node.control);
    control.spawn(async move {
        // A standalone node pays for none of this.
        while !node.cluster.is_watched() && !node.cluster.identity.lock().is_enrolled {
            node.cluster.alarm.notified().await;
        }
        let events = node.replication.subscribe();
        node.off_thread(|node| {
            node.with_engine(|engine| node.key_count.store(engine.db.stored_keys() as u64, Relaxed))
        })
        .await;
        tokio::join!(run(&node, events), steward::run(&node, queue), links::keep_registered(&node));
    });
}

/// Does nothing while the node is loading.
pub fn feed(node: &Node, input: Input) {
    with_driver(node, |driver| driver.member.handle(clock::uptime(), input));
}

pub fn resign(node: &Node, cause: Option<Cause>) {
    with_driver(node, |driver| driver.resign(cause));
}

pub fn note_own_host(node: &Node, host: String) {
    with_driver(node, |driver| {
        driver.own_host.get_or_insert(host);
        driver.reconfigure(node);
    });
}

pub fn report(node: &Node) -> Report {
    let (me, vitals) = (node.cluster.me, vitals(node));
    match &mut *node.cluster.driver.lock() {
        Some(driver) => {
            let used_memory = driver.used_memory(node);
            driver.member.report(clock::uptime(), Vitals { used_memory, ..vitals })
        }
        None => Report { node: me.node, run: me.run, vitals, ..Report::default() },
    }
}

fn vitals(node: &Node) -> Vitals {
    let exported = node.cluster.export.lock().as_ref().map(|(exporter, total_keys)| {
        let sent = exporter.progress();
        ExportProgress { keys: sent.keys, total_keys: *total_keys, bytes: sent.bytes }
    });
    let leads_by_itself = !node.cluster.is_watched() && node.replication.shown_primary().is_none();
    let followers = || node.log.fanout.replicas().into_iter().map(|replica| replica.address).collect();
    Vitals {
        clock_ms: clock::unix_ms(),
        stalled_ms: node.engine_stall().as_millis() as u64,
        position: node.log.position(),
        keys: node.key_count.load(Relaxed),
        max_memory: node.config.get().maxmemory as u64,
        has_own_max_memory: node.config.is_own("maxmemory"),
        link_up: node.replication.is_link_up(),
        followers: leads_by_itself.then(followers),
        is_backlogged: node.replication.is_backlogged(),
        exported: exported.unwrap_or_default(),
        faults: health::own_faults(node),
        is_restricted: node.guard().is_restricted,
        ..Vitals::default()
    }
}

async fn run(node: &Node, mut events: UnboundedReceiver<Event>) {
    let mut settings = node.config.subscribe();
    let (mut event, mut is_reconfigured) = (None, true);
    loop {
        let pause = with_driver(node, |driver| {
            // All that has come is weighed together, so that nobody is judged on old news.
            for event in event.take().into_iter().chain(iter::from_fn(|| events.try_recv().ok())) {
                driver.member.handle(clock::uptime(), input_of(event));
            }
            if mem::take(&mut is_reconfigured) {
                driver.reconfigure(node);
                driver.assign(Task::Reroute);
            }
            if driver.resigning != Some(Cause::Shutdown) {
                driver.resign(health::disk_fault(node).map(|_| Cause::DiskFault));
            }
            driver.alarm = None;
        });
        tokio::select! {
            biased;
            next = events.recv() => event = next,
            _ = settings.changed() => is_reconfigured = true,
            _ = timeout(pause, node.cluster.alarm.notified()) => {}
        }
    }
}

/// Polls the member after `change`, and returns how long it may then be left alone.
fn with_driver(node: &Node, change: impl FnOnce(&mut Driver)) -> Duration {
    let Some(driver) = &mut *node.cluster.driver.lock() else { return Duration::MAX };
    change(driver);
    driver.poll(node);
    let due = driver.member.next_poll();
    if due < *driver.alarm.get_or_insert(due) {
        node.cluster.alarm.notify_one();
    }
    due.saturating_sub(clock::uptime())
}

impl Driver {
    fn poll(&mut self, node: &Node) {
        let now = clock::uptime();
        let log = LogState { end: node.log.end(), durable: node.log.durable(), assignment: node.log.assignment() };
        for order in self.member.poll(now, log) {
            match order {
                Order::Count { replicas, sync_claims } => replication::count(node, &replicas, sync_claims),
                Order::Lease(lease) => node.gate.set_lease(lease),
                Order::Report => node.cluster.news.send_replace(()),
                Order::Route(duty) => {
                    let (topology, me) = (self.member.topology().clone(), node.cluster.me);
                    self.assign(Task::Route(Placement { topology, me, duty }));
                }
                order => self.assign(Task::Order(order)),
            }
        }
        let is_cut_off = node.gate.is_cut_off();
        if is_cut_off && !self.has_closed_clients {
            self.assign(Task::CloseClients);
        }
        self.has_closed_clients = is_cut_off;
    }

    fn used_memory(&mut self, node: &Node) -> u64 {
        if clock::uptime() >= self.used_memory.0 {
            self.used_memory = (clock::uptime() + MEMORY_FRESH_FOR, node.memory.usage().allocated as u64);
        }
        self.used_memory.1
    }

    fn assign(&self, task: Task) {
        // The steward outlives the driver, unless the process is on its way out.
        let _ = self.tasks.send(task);
    }

    fn resign(&mut self, cause: Option<Cause>) {
        self.resigning = cause;
        self.member.handle(clock::uptime(), Input::Resigning(cause));
    }

    fn reconfigure(&mut self, node: &Node) {
        let (profile, lease_length) = (profile(node, self.own_host.as_deref()), node.config.get().replica_max_lag_ms);
        self.member.handle(clock::uptime(), Input::Reconfigured { profile, lease_length });
    }
}

fn profile(node: &Node, own_host: Option<&str>) -> Profile {
    let settings = node.config.get();
    let host = settings.cluster_announce_ip.clone().or_else(|| bound_host(node, own_host));
    Profile {
        id: node.cluster.me.node,
        run: node.cluster.me.run,
        lineage: node.store.lineage(),
        address: Address::new(host.unwrap_or_default(), settings.announced_port()),
        hostname: settings.cluster_announce_hostname.clone(),
        zone: settings.availability_zone.clone(),
        cluster_enabled: settings.cluster_enabled,
        persistent: settings.appendonly,
        priority: settings.replica_priority,
    }
}

/// The address that leads to the sentinels if the node listens on it, and otherwise the first that it listens on.
fn bound_host(node: &Node, own_host: Option<&str>) -> Option<String> {
    let settings = node.config.get();
    let mut bound = settings.bind.iter().map(|address| address.ip);
    let listens_there = bound.clone().any(|ip| ip.is_unspecified() || Some(&*ip.to_string()) == own_host);
    if listens_there { own_host.map(str::to_owned) } else { bound.next().map(|ip| ip.to_string()) }
}

fn input_of(event: Event) -> Input {
    match event {
        Event::Acked(ack) => Input::Acked(ack),
        Event::LinkClosed { replica } => Input::LinkClosed(replica),
        Event::Diverged { commands, file } => Input::Orphaned { commands, file: file.display().to_string() },
    }
}
