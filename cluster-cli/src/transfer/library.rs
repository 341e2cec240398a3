//! The function libraries of the sources, and giving them to a primary.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use picket_rdb::{Version, write};

use super::policy::Existing;
use crate::access::Connection;

#[derive(Default)]
pub struct Libraries {
    sources: BTreeMap<String, Vec<u8>>,
    /// Those of which the sources hold more than one version. The first is loaded.
    pub ambiguous: BTreeSet<String>,
}

impl Libraries {
    pub fn add(&mut self, source: Vec<u8>) {
        let name = name_of(&source);
        if *self.sources.entry(name.clone()).or_insert_with(|| source.clone()) != source {
            self.ambiguous.insert(name);
        }
    }

    /// Returns the names of those that the node has in another version, and keeps. It can be repeated.
    pub async fn load(&self, connection: &mut Connection, existing: Existing) -> Result<Vec<String>> {
        let mut kept = Vec::new();
        if self.sources.is_empty() {
            return Ok(kept);
        }
        let dump = connection.call(&["FUNCTION", "DUMP"]).await?;
        let present = dump.as_bytes().and_then(|payload| picket_rdb::read_libraries(payload).ok());
        let present = present.ok_or_else(|| connection.garbled())?;
        for (name, source) in self.sources.iter().filter(|(_, source)| !present.contains(source)) {
            let policy: &[u8] = match existing {
                Existing::Replace => b"REPLACE",
                Existing::Keep if present.iter().any(|other| name_of(other) == *name) => {
                    kept.push(name.clone());
                    continue;
                }
                Existing::Keep => b"APPEND",
            };
            // FUNCTION LOAD is for new code. Stored code has to come back even if a later release would refuse it.
            let mut payload = Vec::new();
            write::function_library(&mut payload, source);
            write::seal_payload(&mut payload, 0, Version::REDIS_7_0);
            let restored = connection.call(&[b"FUNCTION", &b"RESTORE"[..], &payload, policy]).await;
            restored.with_context(|| format!("the function library '{name}' does not load"))?;
        }
        Ok(kept)
    }
}

/// From the first line, which is like `#!lua name=NAME`.
fn name_of(source: &[u8]) -> String {
    let line = String::from_utf8_lossy(source.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let mut options = line.split_ascii_whitespace().filter_map(|word| word.split_once('='));
    let name = options.find(|(option, _)| option.eq_ignore_ascii_case("name")).map_or("", |(_, name)| name);
    name.trim_matches(['"', '\'']).to_owned()
}
