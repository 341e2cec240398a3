//! Sentinels with the nodes that they watch: a cluster or a sentinel group.

use std::net::SocketAddr;

use picket_protocol::slot::key_slot;
use redis::RedisResult;
use redis::cluster::{ClusterClient, ClusterConnection};
use serde_json::Value;

use crate::server::PROBE_TIMEOUT;
use crate::{Host, Outcome, Program, Server, eventually, until};

/// The name under which the sentinels know a group.
pub const GROUP_NAME: &str = "mymaster";

/// What to deploy. Start from [`Plan::cluster`] or [`Plan::group`].
#[derive(Clone, Debug)]
pub struct Plan {
    /// The number of shards of a cluster, or `None` for a sentinel group.
    shards: Option<usize>,
    replicas: usize,
    sentinels: usize,
    node_flags: Vec<String>,
    sentinel_flags: Vec<String>,
    hosts: Vec<Host>,
    relayed: bool,
    cli_flags: Vec<String>,
}

impl Plan {
    /// A cluster with `replicas` replicas in each shard, and three sentinels.
    pub fn cluster(shards: usize, replicas: usize) -> Self {
        Self { shards: Some(shards), ..Self::group(replicas) }
    }

    /// A primary and its replicas, and three sentinels that know them as [`GROUP_NAME`].
    pub fn group(replicas: usize) -> Self {
        Self {
            shards: None,
            replicas,
            sentinels: 3,
            node_flags: vec![],
            sentinel_flags: vec![],
            hosts: vec![],
            relayed: false,
            cli_flags: vec![],
        }
    }

    pub fn sentinels(self, sentinels: usize) -> Self {
        Self { sentinels, ..self }
    }

    pub fn node_flags(mut self, flags: &[&str]) -> Self {
        self.node_flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    pub fn sentinel_flags(mut self, flags: &[&str]) -> Self {
        self.sentinel_flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Places the sentinels and then the nodes on these hosts, in order. Any beyond them run on loopback.
    pub fn hosts(self, hosts: Vec<Host>) -> Self {
        Self { hosts, ..self }
    }

    /// Has every program speak TLS.
    pub fn tls(mut self) -> Self {
        for flags in [&mut self.node_flags, &mut self.sentinel_flags, &mut self.cli_flags] {
            flags.extend(crate::Certificates::trusted().flags());
        }
        self
    }

    /// Gives every program this cluster secret.
    pub fn secret(mut self, secret: &str) -> Self {
        for flags in [&mut self.node_flags, &mut self.sentinel_flags, &mut self.cli_flags] {
            flags.extend(["--cluster-secret".to_owned(), secret.to_owned()]);
        }
        self
    }

    /// Puts every node [behind a relay](Server::behind_relay).
    pub fn relayed(self) -> Self {
        Self { relayed: true, ..self }
    }

    /// Starts the processes, runs `cluster-cli create`, and waits until every replica is in sync.
    pub fn start(self) -> Deployment {
        let deployment = self.start_processes();
        deployment.create().success();
        deployment.wait_until_whole();
        deployment
    }

    /// Starts the processes and leaves the nodes without roles.
    pub fn start_processes(self) -> Deployment {
        let node_count = self.shards.unwrap_or(1) * (1 + self.replicas);
        let sentinels =
            (0..self.sentinels).map(|at| Server::on(self.host(at), Program::Sentinel, &words(&self.sentinel_flags)));
        let mut deployment = Deployment { sentinels: sentinels.collect(), nodes: Vec::new(), plan: self };
        deployment.nodes = (0..node_count).map(|at| deployment.new_node(deployment.sentinels.len() + at)).collect();
        for sentinel in &deployment.sentinels {
            sentinel.add_flags(&["--peers", &deployment.peers()]);
        }
        deployment.servers().for_each(Server::spawn);
        deployment.servers().for_each(Server::wait_until_ready);
        deployment
    }

    fn host(&self, index: usize) -> Host {
        self.hosts.get(index).cloned().unwrap_or_default()
    }
}

/// Running sentinels and nodes.
pub struct Deployment {
    pub sentinels: Vec<Server>,
    pub nodes: Vec<Server>,
    plan: Plan,
}

impl Deployment {
    /// Starts [`Plan::cluster`] as it stands.
    pub fn cluster(shards: usize, replicas: usize) -> Self {
        Plan::cluster(shards, replicas).start()
    }

    /// Starts [`Plan::group`] as it stands.
    pub fn group(replicas: usize) -> Self {
        Plan::group(replicas).start()
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().chain(&self.nodes)
    }

    /// The sentinels' addresses, as `--peers` and `--sentinels` take them.
    pub fn peers(&self) -> String {
        self.sentinels.iter().map(|sentinel| sentinel.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// Starts one more node, which has no role yet.
    pub fn add_node(&mut self) -> SocketAddr {
        let node = self.new_node(self.servers().count());
        node.start();
        let address = node.address();
        self.nodes.push(node);
        address
    }

    /// Starts a gateway to this cluster or group.
    pub fn gateway(&self, flags: &[&str]) -> Server {
        self.gateway_on(Host::default(), flags)
    }

    pub fn gateway_on(&self, host: Host, flags: &[&str]) -> Server {
        let gateway = Server::on(host, Program::Gateway, flags);
        gateway.add_flags(&["--sentinels", &self.peers()]);
        if !self.is_cluster() {
            gateway.add_flags(&["--name", GROUP_NAME]);
        }
        gateway.start();
        gateway
    }

    #[track_caller]
    pub fn node_at(&self, address: SocketAddr) -> &Server {
        self.nodes.iter().find(|node| node.address() == address).expect("one of the deployment's nodes")
    }

    /// Runs `cluster-cli` with a line of words, against a sentinel that answers.
    pub fn cli(&self, line: &str) -> Outcome {
        self.cli_on(&Host::default(), line)
    }

    pub fn cli_on(&self, host: &Host, line: &str) -> Outcome {
        let answers = |sentinel: &&Server| !sentinel.probe::<()>("PING").is_err_and(|error| error.is_io_error());
        let sentinel = self.sentinels.iter().find(answers).unwrap_or(&self.sentinels[0]).address().to_string();
        Outcome::of(
            Program::Cli
                .command_behind(&host.wrapper)
                .args(["--sentinel", &sentinel])
                .args(&self.plan.cli_flags)
                .args(line.split_whitespace()),
        )
    }

    /// Runs `cluster-cli create` over all the nodes.
    pub fn create(&self) -> Outcome {
        let name = if self.is_cluster() { String::new() } else { format!("--name {GROUP_NAME}") };
        let nodes: Vec<_> = self.nodes.iter().map(|node| node.address().to_string()).collect();
        self.cli(&format!("create --replicas {} {name} --yes {}", self.plan.replicas, nodes.join(" ")))
    }

    /// The `redis` crate's cluster client, set to retry promptly.
    pub fn cluster_library(&self) -> ClusterClient {
        let seeds = self.nodes.iter().map(|node| format!("redis://{}", node.address()));
        let client = ClusterClient::builder(seeds).min_retry_wait(5).max_retry_wait(100);
        client.connection_timeout(PROBE_TIMEOUT).build().expect("valid addresses")
    }

    /// A connection of that client. It reloads the slot map on `MOVED`, but not when a node is gone: make another.
    pub fn cluster_client(&self) -> ClusterConnection {
        let library = self.cluster_library();
        eventually("a cluster connection", || library.get_connection())
    }

    /// Waits until a running node is both named as the primary for `key` and acts as one.
    #[track_caller]
    pub fn primary_of(&self, key: &str) -> &Server {
        eventually("a primary", || {
            let askable = if self.is_cluster() { &self.nodes } else { &self.sentinels };
            let mut named = askable.iter().filter_map(|server| self.primary_according_to(server, key).ok()?);
            let acting = named.find(|&address| self.node_at(address).reports("role", "master"));
            acting.map(|address| self.node_at(address)).ok_or("none of those named acts as one")
        })
    }

    /// The primary of a group, or of a cluster's first slot.
    #[track_caller]
    pub fn primary(&self) -> &Server {
        self.primary_of("")
    }

    /// The nodes that follow `primary` now.
    pub fn replicas_of(&self, primary: &Server) -> Vec<&Server> {
        self.nodes.iter().filter(|node| node.reports("master_port", &primary.address().port().to_string())).collect()
    }

    /// Whom a node of a cluster, or a sentinel of a group, names as the primary for `key`.
    pub fn primary_according_to(&self, server: &Server, key: &str) -> RedisResult<Option<SocketAddr>> {
        let mut client = server.connect(PROBE_TIMEOUT)?;
        if self.is_cluster() { client.owner_of(key_slot(key.as_bytes())) } else { client.primary_of_group(GROUP_NAME) }
    }

    /// Waits for a running sentinel that leads the others.
    #[track_caller]
    pub fn leader(&self) -> &Server {
        eventually("a sentinel leader", || {
            self.sentinels.iter().find(|sentinel| sentinel.reports("raft_role", "leader")).ok_or("there is none")
        })
    }

    /// Waits until every shard has a primary and all its members are in sync.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        until("every shard to be whole", || {
            let placed = |node: &Server| node.reports("master_link_status", "up") || node.reports("role", "master");
            self.nodes.iter().filter(|node| node.is_running()).all(placed)
                && self.leader().reports("sentinel_degraded_shards", "0")
        });
    }

    /// The epoch of each shard, as the sentinels have committed it.
    #[track_caller]
    pub fn epochs(&self) -> Vec<u64> {
        let status = eventually("a status", || serde_json::from_str::<Value>(&self.cli("status --json").stdout));
        let shards = status["shards"].as_array().expect("a list of shards");
        shards.iter().map(|shard| shard["epoch"].as_u64().expect("an epoch")).collect()
    }

    pub fn is_cluster(&self) -> bool {
        self.plan.shards.is_some()
    }

    fn new_node(&self, host: usize) -> Server {
        let node = Server::on(self.plan.host(host), Program::Node, &words(&self.plan.node_flags));
        let cluster_enabled = if self.is_cluster() { "yes" } else { "no" };
        node.add_flags(&["--sentinels", &self.peers(), "--cluster-enabled", cluster_enabled]);
        if self.plan.relayed { node.behind_relay() } else { node }
    }
}

fn words(owned: &[String]) -> Vec<&str> {
    owned.iter().map(String::as_str).collect()
}
