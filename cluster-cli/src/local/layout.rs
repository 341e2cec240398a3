//! What a local cluster is made of, as recorded in its folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use picket_protocol::topology::Address;
use serde::{Deserialize, Serialize};

use super::process::{Process, Program};

pub const SENTINEL_PORT: u16 = 26379;

const FILE: &str = "layout.json";
const HOST: &str = "127.0.0.1";
const SENTINEL_COUNT: u16 = 3;
const MOST_NODES: u32 = 200;

/// What the user asks for. Whatever is left out stays as it was at the first `local up`.
#[derive(Default, clap::Args)]
pub struct Shape {
    /// The number of shards [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    shards: Option<u16>,
    /// The replicas of each shard [default: 1]
    #[arg(long, value_name = "N")]
    replicas: Option<u16>,
    /// The first node's port; the others follow it [default: 7000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The first of the three sentinels' ports [default: 26379]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    sentinel_port: Option<u16>,
    /// Make a sentinel group of this name, rather than a cluster
    #[arg(long, value_name = "GROUP")]
    name: Option<String>,
    /// Settings for every node, such as `-- --maxmemory 100mb`
    #[arg(last = true, value_name = "NODE SETTINGS")]
    node_flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    pub folder: PathBuf,
    pub shards: u16,
    pub replicas: u16,
    /// Nodes that came after the first start, on the next ports.
    pub added: u16,
    pub port: u16,
    pub sentinel_port: u16,
    pub name: Option<String>,
    node_flags: Vec<String>,
    /// Whether the processes are given a `requirepass`.
    #[serde(default)]
    pub has_password: bool,
    /// None until a gateway is started.
    #[serde(default)]
    pub gateway_port: Option<u16>,
}

pub fn local(port: u16) -> Address {
    Address::new(HOST, port)
}

impl Layout {
    /// The layout in the folder if there is one, which `shape` must not contradict, and else a new one.
    pub fn for_shape(folder: &Path, shape: Shape) -> Result<Self> {
        let recorded = Self::load(folder)?;
        let base = recorded.clone().unwrap_or_else(|| Self {
            folder: folder.to_owned(),
            shards: if shape.name.is_some() { 1 } else { 3 },
            replicas: 1,
            added: 0,
            port: 7000,
            sentinel_port: SENTINEL_PORT,
            name: None,
            node_flags: Vec::new(),
            has_password: false,
            gateway_port: None,
        });
        let layout = Self {
            shards: shape.shards.unwrap_or(base.shards),
            replicas: shape.replicas.unwrap_or(base.replicas),
            port: shape.port.unwrap_or(base.port),
            sentinel_port: shape.sentinel_port.unwrap_or(base.sentinel_port),
            name: shape.name.or(base.name),
            node_flags: if shape.node_flags.is_empty() { base.node_flags } else { shape.node_flags },
            ..base
        };
        if recorded.is_some_and(|recorded| recorded != layout) {
            let remedy = "leave the options out, or choose another --dir";
            bail!("{} holds a cluster that was made with other options; {remedy}", folder.display());
        }
        layout.check().map(|()| layout)
    }

    pub fn check(&self) -> Result<()> {
        let count = u32::from(self.shards) * (u32::from(self.replicas) + 1) + u32::from(self.added);
        ensure!(self.name.is_none() || self.shards == 1, "a sentinel group is one shard; leave out --shards or --name");
        ensure!(count <= MOST_NODES, "{count} nodes are too many for one machine; ask for at most {MOST_NODES}");
        let port = u32::from(self.port);
        let sentinel_port = u32::from(self.sentinel_port);
        let end = port + count;
        let sentinel_end = sentinel_port + u32::from(SENTINEL_COUNT);
        ensure!(
            end.max(sentinel_end) <= 1 << 16,
            "the ports would pass 65535; choose a lower --port or --sentinel-port"
        );
        ensure!(
            end <= sentinel_port || sentinel_end <= port,
            "the nodes' ports {port}-{} overlap the sentinels'; choose another --port or --sentinel-port",
            end - 1
        );
        if let Some(gateway) = self.gateway_port.map(u32::from) {
            ensure!(
                gateway > 0 && !(port..end).contains(&gateway) && !(sentinel_port..sentinel_end).contains(&gateway),
                "the gateway cannot have port {gateway} beside these nodes and sentinels; choose another --gateway-port"
            );
        }
        Ok(())
    }

    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(FILE);
        let read = || match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => {
                let layout = Self { folder: folder.to_owned(), ..serde_json::from_slice(&text?)? };
                layout.check().map(|()| Some(layout))
            }
        };
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn save(&self) -> Result<()> {
        let file = self.folder.join(FILE);
        let draft = self.folder.join(FILE).with_extension("new");
        // The nodes' settings may hold a password.
        let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let written = opened
            .and_then(|out| serde_json::to_writer_pretty(&out, self).map_err(io::Error::from).and(out.sync_all()))
            .and_then(|()| fs::rename(&draft, &file));
        written.with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn forget(&self) -> Result<()> {
        let file = self.folder.join(FILE);
        fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))
    }

    pub fn sentinel_addresses(&self) -> Vec<Address> {
        (0..SENTINEL_COUNT).map(|at| local(self.sentinel_port + at)).collect()
    }

    /// The nodes that the cluster is created from.
    pub fn founders(&self) -> Vec<Address> {
        (0..self.shards * (self.replicas + 1)).map(|at| local(self.port + at)).collect()
    }

    pub fn sentinels(&self) -> Vec<Process> {
        let flags = ["--peers".to_owned(), self.peers()];
        let process = |address| Process::new(Program::Sentinel, address, &self.folder, flags.to_vec());
        self.sentinel_addresses().into_iter().map(process).collect()
    }

    pub fn nodes(&self) -> Vec<Process> {
        let cluster_enabled = if self.name.is_none() { "yes" } else { "no" };
        let flags = ["--sentinels", &self.peers(), "--cluster-enabled", cluster_enabled].map(str::to_owned);
        let flags = [&flags[..], &self.node_flags].concat();
        let process = |at| Process::new(Program::Node, local(self.port + at), &self.folder, flags.clone());
        (0..self.founders().len() as u16 + self.added).map(process).collect()
    }

    pub fn gateway(&self) -> Option<Process> {
        let mut flags = vec!["--sentinels".to_owned(), self.peers()];
        flags.extend(self.name.iter().map(|name| format!("--name={name}")));
        Some(Process::new(Program::Gateway, local(self.gateway_port?), &self.folder, flags))
    }

    /// The processes that the cluster cannot do without.
    pub fn members(&self) -> Vec<Process> {
        self.sentinels().into_iter().chain(self.nodes()).collect()
    }

    fn peers(&self) -> String {
        self.sentinel_addresses().iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }
}
