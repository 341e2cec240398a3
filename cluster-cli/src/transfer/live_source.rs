//! A running server to import from, and whether those that were named hold all of the data.

use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use indicatif::MultiProgress;
use picket_protocol::slot::{CLUSTER_DATABASES, Slot, SlotSet, key_slot, slot_of};
use picket_protocol::topology::Address;
use picket_rdb::Key;
use picket_rdb::write::Dialect;
use picket_runtime::client::{ClientError, ErrorCode};
use picket_runtime::link::Secret;

use super::download::Download;
use super::slot_owners::SlotOwners;
use crate::access::{Access, Connection, refusal_code};
use crate::output::{listed, units};

#[derive(clap::Args)]
pub struct ServerOptions {
    /// Take what the sources hold, though it may not be everything: a part of a cluster, a replica with no link, or
    /// the snapshot that begins an append-only file
    #[arg(long)]
    pub partial: bool,
    /// The user to log in as at those servers
    #[arg(long, value_name = "NAME", requires = "source_password")]
    source_user: Option<String>,
    /// The password for those servers
    #[arg(long, value_name = "PASSWORD", env = "PICKET_SOURCE_PASSWORD", hide_env_values = true)]
    source_password: Option<String>,
}

pub struct LiveSource {
    pub address: Address,
    /// None unless it is a member of a cluster.
    cluster: Option<Membership>,
}

struct Membership {
    owners: SlotOwners,
    /// As in Picket. Valkey spreads every database over the slots.
    has_whole_databases: bool,
}

impl Membership {
    fn slot_of(&self, key: &Key) -> Slot {
        let is_in_whole = self.has_whole_databases && key.db < CLUSTER_DATABASES as u64;
        if is_in_whole { slot_of(key.db as usize, key.name) } else { key_slot(key.name) }
    }
}

impl LiveSource {
    pub async fn examine(access: &Access, options: &ServerOptions, address: &Address) -> Result<Self> {
        let cluster = match cluster_of(access, options, address).await {
            Err(error) if refusal_code(&error) == Some(ErrorCode::NoAuth) => {
                let refusal = error.downcast::<ClientError>()?;
                bail!("{address} wants a password, so give --source-password: {refusal}")
            }
            cluster => cluster.with_context(|| format!("cannot read from {address}"))?,
        };
        Ok(Self { address: address.clone(), cluster })
    }

    /// By way of a temporary file, so that the server need not wait for the cluster.
    pub fn download(&self, access: &Access, options: &ServerOptions) -> Result<File> {
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        let download = Download {
            address: self.address.clone(),
            user: options.source_user.clone(),
            password: options.source_password.as_deref().and_then(Secret::new),
            timeout: access.timeout,
            dialect: Dialect::Redis,
        };
        // A member of a cluster may still hold old keys of slots that have left it.
        let mut share = self.cluster.as_ref().map(|cluster| (cluster, cluster.owners.own_slots()));
        if options.partial && share.as_ref().is_some_and(|(_, slots)| slots.is_empty()) {
            // A node without slots that is named on purpose is wanted for the keys that it does not serve.
            share = None;
        }
        let mut strays = 0;
        let is_own = |key: &Key| {
            let is_own = share.as_ref().is_none_or(|(cluster, slots)| slots.contains(cluster.slot_of(key)));
            strays += u64::from(!is_own);
            is_own
        };
        let downloaded = download.run(&file, &MultiProgress::new(), is_own);
        downloaded.with_context(|| format!("cannot read from {}", self.address))?;
        if strays > 0 {
            say!("Leaving out {} that {} holds outside its slots.", units::counted(strays, "key"), self.address);
        }
        Ok(file)
    }

    /// The snapshots are of different instants, so keys that moved in between could be in none of them.
    pub async fn check_unmoved(&self, access: &Access, options: &ServerOptions) -> Result<()> {
        let Some(before) = &self.cluster else { return Ok(()) };
        let after = Self::examine(access, options, &self.address).await?.cluster;
        ensure!(
            after.is_some_and(|after| after.owners.own_slots() == before.owners.own_slots()),
            "nothing was changed, as the slots of {} changed while it was read; import once they have settled",
            self.address
        );
        Ok(())
    }
}

/// Refuses sources that are only some of the shards of a cluster.
pub fn check_whole(sources: &[LiveSource], options: &ServerOptions) -> Result<()> {
    if options.partial {
        return Ok(());
    }
    let members: Vec<_> = sources.iter().filter_map(|it| Some((&it.address, &it.cluster.as_ref()?.owners))).collect();
    for (address, view) in &members {
        let mut missing = Vec::new();
        for shard in &view.shards {
            if !members.iter().any(|(_, other)| shard.members.contains(&other.myself)) {
                missing.push(&shard.address);
            }
        }
        ensure!(
            missing.is_empty(),
            "nothing was changed, as {address} holds only a part of a cluster; name {} too, or add --partial",
            listed(missing)
        );
        // A node that has lost touch with its cluster names no other shard, and may serve none of its own keys.
        let owned = view.shards.iter().fold(SlotSet::default(), |owned, shard| owned.union(&shard.slots));
        ensure!(
            owned == SlotSet::all(),
            "nothing was changed, as {address} knows of no owner for the slots {}; add --partial to take what it has",
            units::slots(&owned.complement())
        );
    }
    Ok(())
}

async fn cluster_of(access: &Access, options: &ServerOptions, address: &Address) -> Result<Option<Membership>> {
    let mut connection = Access { password: None, ..access.clone() }.connect(address).await?;
    if let Some(password) = options.source_password.as_deref().filter(|password| !password.is_empty()) {
        let words: Vec<_> = ["AUTH"].into_iter().chain(options.source_user.as_deref()).chain([password]).collect();
        connection.call(&words).await?;
    }
    if !is_in_cluster(&mut connection, options).await? {
        return Ok(None);
    }
    let nodes = connection.call(&["CLUSTER", "NODES"]).await?;
    // A slot whose keys are split between two nodes is listed as `[SLOT->-ID]` or `[SLOT-<-ID]`.
    let is_split = |word: &str| word.starts_with('[') && (word.contains("->-") || word.contains("-<-"));
    ensure!(
        !nodes.as_str().unwrap_or_default().split_ascii_whitespace().any(is_split),
        "it is in the middle of moving a slot; import once that is finished"
    );
    let owners = SlotOwners::ask(&mut connection).await?;
    Ok(Some(Membership { owners, has_whole_databases: has_whole_databases(&mut connection).await? }))
}

/// Any user can tell, since a server says that it does not know a command before it looks at permissions.
async fn has_whole_databases(connection: &mut Connection) -> Result<bool> {
    match connection.call(&["PICKET.SELECT", "0"]).await {
        Ok(_) => Ok(true),
        Err(error) => match refusal_code(&error) {
            Some(ErrorCode::NoPerm) => Ok(true),
            _ if format!("{error:#}").contains("unknown command") => Ok(false),
            _ => Err(error),
        },
    }
}

async fn is_in_cluster(connection: &mut Connection, options: &ServerOptions) -> Result<bool> {
    match connection.info(&[]).await {
        Ok(info) => {
            ensure!(
                info.text("master_link_status") != "down" || options.partial,
                "it has no link to a primary, so its data may be old or missing; name the primary, or add --partial"
            );
            Ok(info.text("cluster_enabled") == "1")
        }
        // A user that was made for replication may not run INFO, but every user may run HELLO.
        Err(error) if refusal_code(&error) == Some(ErrorCode::NoPerm) => {
            let greeting = connection.call(&["HELLO", "2"]).await?;
            let (fields, _) = greeting.as_array().unwrap_or_default().as_chunks();
            Ok(fields.iter().any(|[name, value]| name.as_str() == Some("mode") && value.as_str() == Some("cluster")))
        }
        Err(error) => Err(error),
    }
}
