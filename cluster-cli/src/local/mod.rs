//! `local`: a whole cluster on this machine, and its gateway. Each is a detached process with a folder of its own.

mod gateway;
mod layout;
mod process;
mod restart;
mod secrets;

use std::fs;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use picket_protocol::control::Status;
use picket_protocol::topology::Address;
use picket_runtime::startup::FolderLock;

use self::layout::{Layout, Shape};
use self::process::{Process, Secrets, Straggler};
use crate::access::Access;
use crate::admin::Admin;
use crate::change::create;
use crate::inspect::overview::Overview;
use crate::lookup;
use crate::output::{Format, printable, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster, or whatever is missing of one that was started before
    Up {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        shape: Shape,
        /// The gateway's port [default: the one below --port]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        gateway_port: Option<u16>,
    },
    /// Stop every process. What the nodes save stays, for the next `local up`
    Down {
        #[command(flatten)]
        folder: Folder,
        /// Also delete the data
        #[arg(long)]
        wipe: bool,
    },
    /// Start more nodes, as spares for `add-node`
    Add {
        #[command(flatten)]
        folder: Folder,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
        count: u8,
    },
    /// Restart one process after the other, as for an upgrade, while the cluster goes on serving
    Restart {
        #[command(flatten)]
        folder: Folder,
    },
    /// Show the cluster in the folder, as `status` does
    Status {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Folder {
    /// The folder for data and logs [default: ~/.local/state/picket]
    #[arg(long, value_name = "D", env = FOLDER_VARIABLE)]
    dir: Option<PathBuf>,
}

const FOLDER_VARIABLE: &str = "PICKET_LOCAL_DIR";

impl Folder {
    fn path(self) -> Result<PathBuf> {
        let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let default = || Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("picket"));
        Ok(path::absolute(self.dir.or_else(default).context("there is no home folder; name a folder with --dir")?)?)
    }

    fn layout(self) -> Result<Layout> {
        let path = self.path()?;
        Layout::load(&path)?.with_context(|| format!("{} holds no cluster; run `cluster-cli local up`", path.display()))
    }
}

/// Where to look when the user names no sentinel.
pub fn default_sentinels() -> Vec<Address> {
    let layout = Folder { dir: std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from) }.layout();
    layout.map_or_else(|_| vec![layout::local(layout::SENTINEL_PORT)], |layout| layout.sentinel_addresses())
}

impl Command {
    pub async fn run(self, access: Access) -> Result<()> {
        match self {
            Self::Up { folder, shape, gateway_port } => {
                up(Layout::for_shape(&folder.path()?, shape)?, gateway_port, access).await
            }
            Self::Down { folder, wipe } => match Layout::load(&folder.path()?)? {
                Some(layout) => down(&layout, if wipe { Data::Wipe } else { Data::Keep }).await,
                None => {
                    say!("There is no local cluster to stop.");
                    Ok(())
                }
            },
            Self::Add { folder, count } => add(folder.layout()?, count, access).await,
            Self::Restart { folder } => restart::roll(folder.layout()?, access).await,
            Self::Status { folder, format } => show(&folder.layout()?, format, access).await,
        }
    }
}

fn admin_of(layout: &Layout, mut access: Access) -> Admin {
    access.seeds = layout.sentinel_addresses();
    Admin::new(access)
}

/// Whatever listens on the ports of a stopped cluster is somebody else's.
fn admin_of_running(layout: &Layout, access: Access) -> Result<Admin> {
    ensure!(
        layout.sentinels().iter().any(Process::is_running),
        "the local cluster is down; run `cluster-cli local up`"
    );
    Ok(admin_of(layout, access))
}

async fn show(layout: &Layout, format: Format, access: Access) -> Result<()> {
    let mut admin = admin_of_running(layout, access)?;
    let status = admin.status().await?;
    format.print(&Overview::with_databases(&admin.access, &status).await)?;
    if let Some(stopped) = layout.gateway().filter(|gateway| !gateway.is_running() && !format.json) {
        say!("Run `cluster-cli local up` to bring back {stopped}, which is not running.");
    }
    Ok(())
}

async fn up(mut layout: Layout, gateway_port: Option<u16>, access: Access) -> Result<()> {
    let secrets = secrets::choose(&mut layout, &access)?;
    let missing = || layout.members().into_iter().filter(|process| !process.is_running()).collect::<Vec<_>>();
    missing().iter().try_for_each(Process::check_can_start)?;
    let _lock = FolderLock::acquire(&layout.folder)?;
    let mut missing = missing();
    let is_new = Layout::load(&layout.folder)?.is_none();
    if is_new {
        check_folders_are_new(&missing)?;
    }
    missing.extend(gateway::prepare(&mut layout, gateway_port)?);
    if !missing.is_empty() {
        layout.save()?;
    }
    let status = bring_up(&layout, &missing, &secrets, access.clone()).await;
    if status.is_err() && is_new {
        process::stop(&missing, Straggler::Kill).await?;
        wipe_folder(&layout)?;
    }
    let status = status?;
    match missing.len() {
        0 => say!("Everything is running already.\n"),
        started => say!("Started {} in {}.\n", processes(started), layout.folder.display()),
    }
    say!("{}\n{}", Overview::with_databases(&access, &status).await, how_to_connect(&layout, &status));
    Ok(())
}

/// Each folder of a layout is one that `local` made, so that `--wipe` deletes nobody else's.
fn check_folders_are_new(processes: &[Process]) -> Result<()> {
    if let Some(taken) = processes.iter().map(Process::folder).find(|folder| folder.symlink_metadata().is_ok()) {
        bail!("{} is in the way; move it, or choose another --dir", taken.display());
    }
    Ok(())
}

async fn bring_up(layout: &Layout, missing: &[Process], secrets: &Secrets, access: Access) -> Result<Status> {
    process::start(missing, secrets).await?;
    let mut admin = admin_of(layout, access);
    let status = admin.until("the sentinels have a leader", |status| status.topology.cluster.is_some()).await?;
    if status.topology.shards.is_empty() {
        create::quietly(&mut admin, &layout.founders(), layout.shards.into(), layout.name.as_deref()).await?;
    }
    until_sentinels_are_up(&mut admin).await?;
    let status = until_settled(&mut admin, &layout.nodes()).await?;
    match layout.gateway().filter(Process::is_running) {
        Some(running) => gateway::until_heard(&mut admin, &running).await,
        None => Ok(status),
    }
}

/// Waits until the sentinels know these nodes in their present runs, and each has its place.
async fn until_settled(admin: &mut Admin, nodes: &[Process]) -> Result<Status> {
    let has_place = |status: &Status, address: &Address| {
        status.topology.node_at(address).is_some_and(|node| match status.topology.shard_of(node.profile.id) {
            Some(shard) => status.is_serving(shard.id) && lookup::is_caught_up(status, node),
            None => node.retired || status.is_reachable(node.profile.id),
        })
    };
    for node in nodes {
        let address = node.address();
        let info = admin.access.connect(&node.address()).await?.info(&["server"]).await?;
        let is_settled = |status: &Status| lookup::node_behind(status, &info).is_some() && has_place(status, &address);
        admin.until(&format!("{address} has its role"), is_settled).await?;
    }
    admin.until_spread().await
}

async fn until_sentinels_are_up(admin: &mut Admin) -> Result<Status> {
    let are_up = |status: &Status| status.leader.is_some() && status.sentinels.values().all(|sentinel| !sentinel.down);
    admin.until("every sentinel is up", are_up).await
}

fn how_to_connect(layout: &Layout, status: &Status) -> String {
    let primaries = status.topology.shards.values().map(|shard| lookup::address(status, shard.primary).port);
    let port = primaries.min().unwrap_or(layout.port);
    let sentinel = layout.sentinel_port;
    let connect = match &layout.name {
        None => format!("redis-cli -c -p {port}"),
        Some(name) => format!("redis-cli -p {port}, or ask the sentinel on port {sentinel} for {}", printable(name)),
    };
    let connect = match layout.gateway().filter(Process::is_running) {
        Some(gateway) => format!("redis://{}\nDirect:  {connect}", gateway.address()),
        None => connect,
    };
    format!("Connect: {connect}\nInspect: {} status", command_for(layout))
}

/// How to run `cluster-cli` against this cluster.
fn command_for(layout: &Layout) -> String {
    let is_default = default_sentinels() == layout.sentinel_addresses();
    if is_default {
        "cluster-cli".to_owned()
    } else {
        format!("cluster-cli -s {}", layout::local(layout.sentinel_port))
    }
}

async fn add(mut layout: Layout, count: u8, access: Access) -> Result<()> {
    let _lock = FolderLock::acquire(&layout.folder)?;
    let mut admin = admin_of_running(&layout, access)?;
    let known = layout.nodes().len();
    let secrets = secrets::choose(&mut layout, &admin.access)?;
    layout.added += u16::from(count);
    layout.check()?;
    let new = layout.nodes().split_off(known);
    new.iter().try_for_each(Process::check_can_start)?;
    check_folders_are_new(&new)?;
    layout.save()?;
    process::start(&new, &secrets).await?;
    until_settled(&mut admin, &new).await?;

    let cli = command_for(&layout);
    let nodes = new.iter().map(|node| node.address().to_string()).collect::<Vec<_>>();
    let nodes = nodes.join(" ");
    say!("Started {nodes}. Next:");
    if layout.name.is_none() {
        say!("  {cli} add-node {nodes} && {cli} rebalance\nor");
    }
    say!("  {cli} add-node --replica {nodes}");
    Ok(())
}

/// What becomes of the data of a cluster that is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    Keep,
    Wipe,
}

async fn down(layout: &Layout, data: Data) -> Result<()> {
    let _lock = FolderLock::acquire(&layout.folder)?;
    let straggler = if data == Data::Wipe { Straggler::Kill } else { Straggler::Spare };
    // The gateway needs the nodes to finish what its clients have sent.
    let mut stopped = process::stop(layout.gateway().as_slice(), straggler).await?;
    // With the sentinels gone first, no primary hands over to a replica that is about to stop as well.
    stopped += process::stop(&layout.sentinels(), straggler).await?;
    stopped += process::stop(&layout.nodes(), straggler).await?;
    if data == Data::Wipe {
        wipe_folder(layout)?;
    }
    let fate = if data == Data::Wipe { "The data is deleted from" } else { "What they saved stays in" };
    say!("Stopped {}. {fate} {}.", processes(stopped), layout.folder.display());
    Ok(())
}

/// Deletes only what `local up` made, since the folder may hold other things.
fn wipe_folder(layout: &Layout) -> Result<()> {
    let processes: Vec<_> = layout.members().into_iter().chain(layout.gateway()).collect();
    for folder in processes.iter().map(Process::folder).filter(|folder| folder.exists()) {
        fs::remove_dir_all(folder).with_context(|| format!("cannot delete {}", folder.display()))?;
    }
    layout.forget()
}

fn processes(count: usize) -> String {
    format!("{} {}", units::count(count as u64), if count == 1 { "process" } else { "processes" })
}
