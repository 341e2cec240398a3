//! Settings that are shared by all nodes, or by one shard's.

use std::collections::BTreeMap;

use picket_protocol::topology::{DecisionKind, ShardId};

use super::{Checked, State, invalid, require};
use crate::{Policy, listed};

/// The settings travel with every update of the topology.
const MAX_BYTES: usize = 256 * 1024;

impl State {
    pub(super) fn configure(&mut self, shard: Option<ShardId>, changes: BTreeMap<String, Option<String>>) -> Checked {
        let (mut settings, scope) = match shard.map(|id| self.shard(id)).transpose()? {
            Some(shard) => (shard.settings.clone(), shard.to_string()),
            None => (self.topology.settings.clone(), "all nodes".to_owned()),
        };
        let summary = format!("set for {scope}: {}", listed(changes.keys()));
        for (name, value) in changes {
            let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
            require!(is_plain, "'{}' is not the name of a setting", name.escape_debug());
            let name = name.to_ascii_lowercase();
            if let Some(value) = value {
                Policy::check(&name, &value).map_err(invalid)?;
                settings.insert(name, value);
            } else {
                settings.remove(&name);
            }
        }
        let bytes: usize = settings.iter().map(|(name, value)| name.len() + value.len()).sum();
        require!(bytes <= MAX_BYTES, "shared settings are limited to {MAX_BYTES} bytes in all");
        match shard {
            Some(id) => self.edit_shard(id).settings = settings,
            None => self.topology.settings = settings,
        }
        self.record(DecisionKind::Settings, shard, summary);
        Ok(())
    }
}
