//! Where a node's users come from: its configuration, its ACL file, and its cluster.

use std::io::{self, Write};
use std::path::Path;

use picket_engine::clients::acl::default_user_line;
use picket_protocol::topology::{CLUSTER_USERS, Shard, Shared, Topology};

use super::LocalShard;
use crate::system::{durable, fs};

/// In the node's copy of the cluster's users, this line precedes a password that was set for its shard alone.
const SHARD_PASSWORD_MARK: &str = "# The password of this node's shard:\n";

/// Reads the users that the node is configured with, and those that its cluster last had.
pub fn load(shard: &LocalShard) -> io::Result<()> {
    let settings = shard.config.get();
    let (source, outcome) = match &settings.aclfile {
        Some(path) => {
            let text = fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
            shard.config.acl_file.note_loaded(&text);
            (path.display().to_string(), shard.with_engine(|engine| engine.load_users(&text)))
        }
        None => {
            let lines = settings.users.iter().map(|words| ["user"].into_iter().chain(words.iter().map(String::as_str)));
            let lines = lines.map(|words| words.map(str::as_bytes).collect());
            ("the 'user' lines".to_owned(), shard.with_engine(|engine| engine.define_users(lines)))
        }
    };
    outcome.map_err(|fault| io::Error::other(format!("in {source}, {fault}")))?;
    // Also without sentinels: the data that these users guarded is still here.
    install(shard, &remembered(&settings.dir)?);
    Ok(())
}

/// Takes up the cluster's users and scripts. It waits for the engine and the disk.
pub fn share(shard: &LocalShard, topology: &Topology) {
    let mut users: String = topology.shared(Shared::User).flat_map(|(_, line)| [line, "\n"]).collect();
    let dir = &shard.config.get().dir;
    let before = remembered(dir).ok();
    users +=
        &password_lines(topology, topology.shard_of(shard.membership.me.node), before.as_deref().unwrap_or_default());
    install(shard, &users);
    let scripts = topology.shared(Shared::Script).map(|(_, body)| body.as_bytes());
    if let Err(error) = shard.with_engine(|engine| engine.share_scripts(scripts)) {
        tracing::warn!("a script of the cluster is not used: {:?}", error.text(""));
    }
    if before.as_ref() != Some(&users)
        && let Err(error) = save(&dir.join(CLUSTER_USERS), users.as_bytes())
    {
        tracing::warn!("cannot write {CLUSTER_USERS}: {error}");
    }
}

/// The cluster's `requirepass` is one of its users. As a setting it would overwrite the node's own default user, and be
/// gone at each start.
fn password_lines(topology: &Topology, shard: Option<&Shard>, remembered: &str) -> String {
    // A node that has left its shard still holds the data that the shard's password guarded.
    if let Some(start) = remembered.find(SHARD_PASSWORD_MARK).filter(|_| shard.is_none()) {
        return remembered[start..].to_owned();
    }
    let Some(password) = topology.setting(shard, "requirepass").filter(|password| !password.is_empty()) else {
        return String::new();
    };
    let is_of_shard = shard.is_some_and(|shard| shard.settings.contains_key("requirepass"));
    let mark = if is_of_shard { SHARD_PASSWORD_MARK } else { "" };
    format!("{mark}{}\n", default_user_line(password.as_bytes()))
}

fn install(shard: &LocalShard, users: &str) {
    if let Err(fault) = shard.with_engine(|engine| engine.share_users(users.lines().map(str::as_bytes))) {
        tracing::warn!("a user of the cluster is not used: {:?}", fault.problem);
    }
}

fn remembered(dir: &Path) -> io::Result<String> {
    match fs::read_to_string(dir.join(CLUSTER_USERS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        other => other,
    }
}

fn save(path: &Path, text: &[u8]) -> io::Result<()> {
    durable::replace(path, |mut file| file.write_all(text))
}
