//! What `check` learns about the nodes' disks: the files that they have kept, and whether a snapshot would still fit.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use picket_protocol::control::Status;
use picket_protocol::resp::Value;
use picket_protocol::topology::Address;
use serde::Serialize;

use super::findings::Finding;
use crate::access::{Access, Connection};
use crate::lookup;
use crate::output::{printable, units};

/// A disk that hangs must not hold up the check that reports it.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Disks {
    pub kept_files: Vec<KeptFile>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct KeptFile {
    node: Address,
    kind: String,
    path: String,
    bytes: u64,
}

impl Disks {
    /// Nodes that cannot be reached are left to the other findings.
    pub async fn inspect(access: &Access, status: &Status) -> Self {
        let nodes = lookup::all_members(status).map(|(_, node)| &node.profile).filter(|it| status.is_reachable(it.id));
        let mut all = Self::default();
        for one in join_all(nodes.map(|node| Self::of_node(access, &node.address))).await {
            all.kept_files.extend(one.kept_files);
            all.findings.extend(one.findings);
        }
        all
    }

    async fn of_node(access: &Access, node: &Address) -> Self {
        let mut disk = Self::default();
        let Ok(mut connection) = access.connect(node).await else { return disk };
        let Ok(info) = connection.info(&["persistence"]).await else { return disk };
        if let lacking @ 1.. = info.number("disk_shortfall_bytes") {
            let cause = format!("the disk of {node} lacks {} for a rewrite or a save", units::bytes(lacking));
            disk.findings.push(Finding::warning("disk-space", cause, "make room before its log fills the rest"));
        }
        connection.timeout = connection.timeout.min(LISTING_TIMEOUT);
        match kept_files(&mut connection).await {
            Ok(files) => disk.kept_files = files,
            Err(error) => {
                let remedy = "the files that it has kept are not listed; that takes a working disk, and PICKET.FILES";
                disk.findings.push(Finding::warning("files-not-listed", format!("{error:#}"), remedy));
            }
        }
        disk
    }
}

async fn kept_files(connection: &mut Connection) -> Result<Vec<KeptFile>> {
    let reply = connection.call(&["PICKET.FILES"]).await?;
    let file = |[kind, path, bytes]: &[Value; 3]| {
        Some(KeptFile {
            node: connection.address.clone(),
            kind: kind.as_str()?.into(),
            path: String::from_utf8_lossy(path.as_bytes()?).into(),
            bytes: bytes.as_integer()?.try_into().ok()?,
        })
    };
    let files = reply.as_array().and_then(|words| words.as_chunks().0.iter().map(file).collect());
    files.ok_or_else(|| connection.garbled())
}

impl fmt::Display for KeptFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = match self.kind.as_str() {
            "unreplicated" => "writes that never reached the next primary",
            "set-aside" => "keys of which it may be the last copy",
            "trimmed" => "records that came after a hole in the log",
            "salvage" => "what a salvage left out",
            "damaged" => "a log as it was before a salvage",
            "original" => "a snapshot that Picket did not write",
            "kept" => "a version that would have been overwritten",
            _ => "a log that the node went on without",
        };
        write!(f, "kept: {} has {} ({}), {content}", self.node, printable(&self.path), units::bytes(self.bytes))
    }
}
