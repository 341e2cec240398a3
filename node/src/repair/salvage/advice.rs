//! What to tell the user of a node whose log does not load.

use std::path::Path;

use picket_engine::ReplayError;
use picket_engine::journal::JournalError;

use super::{FLAG, layout};
use crate::log::folder::LogError;
use crate::persistence::replay::Unreplayable;
use crate::shard::LocalShard;

/// The ways on from `error`. None of them destroys anything.
pub fn advice(shard: &LocalShard, error: &LogError) -> String {
    const UNCHANGED: &str = "Nothing was changed.";
    let is_beyond_salvage = match error {
        LogError::Io { .. } | LogError::Format { .. } => true,
        LogError::Refused { cause, .. } => {
            cause.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(is_from_later_release)
        }
        LogError::Missing(_) | LogError::Unreadable { .. } | LogError::Damaged { .. } => false,
    };
    if is_beyond_salvage {
        return UNCHANGED.into();
    }
    let settings = shard.config.get();
    if let Err(wrong) = layout::check(&shard.store.folder, &settings) {
        return format!("{UNCHANGED} The cause is that {wrong}.");
    }
    let salvage = format!("this keeps the files, and recovers all that can be read from them:\n    {}", command(shard));
    if shard.membership.is_watched() || settings.replicaof.is_some() {
        format!(
            "{UNCHANGED} If another member of the shard has the data, give the 'log' folder and any snapshot another \
             name, and start the node to refill it from there. If none has, {salvage}"
        )
    } else {
        format!("{UNCHANGED} Unless you have a better copy, {salvage}")
    }
}

fn is_from_later_release(record: &Unreplayable) -> bool {
    matches!(record.cause, ReplayError::Journal(JournalError::LaterVersion(_)))
}

/// With the settings that decide what a log holds. The other flags are left out, since they may be secrets.
fn command(shard: &LocalShard) -> String {
    let settings = shard.config.get();
    let file = shard.config.file().map(|file| format!(" {}", quote(file))).unwrap_or_default();
    let layout = if settings.cluster_enabled {
        " --cluster-enabled yes".into()
    } else if shard.config.is_own("databases") {
        format!(" --databases {}", settings.databases)
    } else {
        String::new()
    };
    format!("picket-node{file} --dir {}{layout} {FLAG}", quote(&settings.dir))
}

/// As one word for a shell.
fn quote(path: &Path) -> String {
    let text = path.to_string_lossy().replace(char::is_control, "?");
    if text.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
