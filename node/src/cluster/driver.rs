//! Feeds the member machine, and carries out its quick orders. Nothing here waits for the engine or the disk.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{iter, mem};

use picket_protocol::control::{ExportProgress, Report, Vitals};
use picket_protocol::topology::{Address, Cause, Profile};
use picket_rules::member::{Input, LogState, Member, Order};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::Cluster;
use super::routing::Placement;
use crate::replication::Event;
use crate::shard::LocalShard;
use crate::system::clock;
use crate::system::timer::timeout;

const MEMORY_FRESH_FOR: Duration = Duration::from_millis(250);

/// What has to wait for the engine or the disk.
pub enum Task {
    Route(Placement),
    /// Route anew, because the settings have changed.
    Reroute,
    CloseClients,
    Order(Order),
}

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

/// Starts the member machine, and returns the tasks that it will give.
pub fn start(cluster: &Cluster) -> UnboundedReceiver<Task> {
    let (tasks, queue) = mpsc::unbounded_channel();
    let cluster_id = cluster.identity.lock().cluster;
    let lease_length = cluster.shard.config.get().replica_max_lag_ms;
    *cluster.driver.lock() = Some(Driver {
        member: Member::new(profile(&cluster.shard, None), cluster_id, lease_length, clock::uptime()),
        own_host: None,
        tasks,
        has_closed_clients: false,
        resigning: None,
        alarm: None,
        used_memory: (Duration::ZERO, 0),
    });
    queue
}

/// Does nothing while the node is loading.
pub fn feed(cluster: &Cluster, input: Input) {
    with_driver(cluster, |driver| driver.member.handle(clock::uptime(), input));
}

pub fn resign(cluster: &Cluster, cause: Option<Cause>) {
    with_driver(cluster, |driver| driver.resign(cause));
}

pub fn note_own_host(cluster: &Cluster, host: String) {
    with_driver(cluster, |driver| {
        driver.own_host.get_or_insert(host);
        driver.reconfigure(&cluster.shard);
    });
}

pub fn report(cluster: &Cluster) -> Report {
    let me = cluster.shard.membership.me;
    let vitals = vitals(cluster);
    match &mut *cluster.driver.lock() {
        Some(driver) => {
            let used_memory = driver.used_memory(&cluster.shard);
            driver.member.report(clock::uptime(), Vitals { used_memory, ..vitals })
        }
        None => Report { node: me.node, run: me.run, vitals, ..Report::default() },
    }
}

fn vitals(cluster: &Cluster) -> Vitals {
    let shard = &cluster.shard;
    let exported = cluster.export.lock().as_ref().map(|(exporter, total_keys)| {
        let sent = exporter.progress();
        ExportProgress { keys: sent.keys, total_keys: *total_keys, bytes: sent.bytes }
    });
    let leads_by_itself = !shard.membership.is_watched() && cluster.replication.shown_primary().is_none();
    let followers = || shard.fanout.replicas().into_iter().map(|replica| replica.address).collect();
    Vitals {
        clock_ms: clock::unix_ms(),
        stalled_ms: shard.engine_stall().as_millis() as u64,
        position: shard.log.position(),
        keys: shard.key_count.load(Relaxed),
        max_memory: shard.config.get().maxmemory as u64,
        has_own_max_memory: shard.config.is_own("maxmemory"),
        link_up: cluster.replication.is_link_up(),
        followers: leads_by_itself.then(followers),
        is_backlogged: cluster.replication.is_backlogged(),
        exported: exported.unwrap_or_default(),
        faults: cluster.health.faults(),
        is_restricted: shard.guard().is_restricted,
        ..Vitals::default()
    }
}

pub async fn run(cluster: &Cluster, mut events: UnboundedReceiver<Event>) {
    let mut settings = cluster.shard.config.subscribe();
    let mut event = None;
    let mut is_reconfigured = true;
    loop {
        let pause = with_driver(cluster, |driver| {
            // All that has come is weighed together, so that nobody is judged on old news.
            for event in event.take().into_iter().chain(iter::from_fn(|| events.try_recv().ok())) {
                driver.member.handle(clock::uptime(), input_of(event));
            }
            if mem::take(&mut is_reconfigured) {
                driver.reconfigure(&cluster.shard);
                driver.assign(Task::Reroute);
            }
            if driver.resigning != Some(Cause::Shutdown) {
                driver.resign(cluster.health.disk_fault().map(|_| Cause::DiskFault));
            }
            driver.alarm = None;
        });
        tokio::select! {
            biased;
            next = events.recv() => event = next,
            _ = settings.changed() => is_reconfigured = true,
            _ = timeout(pause, cluster.alarm.notified()) => {}
        }
    }
}

/// Polls the member after `change`, and returns how long it may then be left alone.
fn with_driver(cluster: &Cluster, change: impl FnOnce(&mut Driver)) -> Duration {
    let Some(driver) = &mut *cluster.driver.lock() else { return Duration::MAX };
    change(driver);
    driver.poll(cluster);
    let due = driver.member.next_poll();
    if due < *driver.alarm.get_or_insert(due) {
        cluster.alarm.notify_one();
    }
    due.saturating_sub(clock::uptime())
}

impl Driver {
    fn poll(&mut self, cluster: &Cluster) {
        let shard = &cluster.shard;
        let now = clock::uptime();
        let log = LogState { end: shard.log.end(), durable: shard.log.durable(), assignment: shard.log.assignment() };
        for order in self.member.poll(now, log) {
            match order {
                Order::Count { replicas, sync_claims } => cluster.replication.count(&replicas, sync_claims),
                Order::Lease(lease) => shard.gate.set_lease(lease),
                Order::Report => cluster.news.send_replace(()),
                Order::Route(local_routing) => {
                    let topology = self.member.topology().clone();
                    let me = shard.membership.me;
                    self.assign(Task::Route(Placement { topology, me, local_routing }));
                }
                order => self.assign(Task::Order(order)),
            }
        }
        let is_cut_off = shard.gate.is_cut_off();
        if is_cut_off && !self.has_closed_clients {
            self.assign(Task::CloseClients);
        }
        self.has_closed_clients = is_cut_off;
    }

    fn used_memory(&mut self, shard: &LocalShard) -> u64 {
        if clock::uptime() >= self.used_memory.0 {
            self.used_memory = (clock::uptime() + MEMORY_FRESH_FOR, shard.memory.usage().allocated as u64);
        }
        self.used_memory.1
    }

    fn assign(&self, task: Task) {
        // The executor outlives the driver, unless the process is on its way out.
        let _ = self.tasks.send(task);
    }

    fn resign(&mut self, cause: Option<Cause>) {
        self.resigning = cause;
        self.member.handle(clock::uptime(), Input::Resigning(cause));
    }

    fn reconfigure(&mut self, shard: &LocalShard) {
        let profile = profile(shard, self.own_host.as_deref());
        let lease_length = shard.config.get().replica_max_lag_ms;
        self.member.handle(clock::uptime(), Input::Reconfigured { profile, lease_length });
    }
}

fn profile(shard: &LocalShard, own_host: Option<&str>) -> Profile {
    let settings = shard.config.get();
    let host = settings.cluster_announce_ip.clone().or_else(|| bound_host(shard, own_host));
    Profile {
        id: shard.membership.me.node,
        run: shard.membership.me.run,
        lineage: shard.store.lineage(),
        address: Address::new(host.unwrap_or_default(), settings.announced_port()),
        hostname: settings.cluster_announce_hostname.clone(),
        zone: settings.availability_zone.clone(),
        cluster_enabled: settings.cluster_enabled,
        persistent: settings.appendonly,
        priority: settings.replica_priority,
    }
}

/// The address that leads to the sentinels if the node listens on it, and otherwise the first that it listens on.
fn bound_host(shard: &LocalShard, own_host: Option<&str>) -> Option<String> {
    let settings = shard.config.get();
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
