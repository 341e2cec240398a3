//! What keeps a running node from doing its work. Its log, `/ready`, the metrics and `cluster-cli` all tell this list.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The log cannot be written, as on a full disk.
    DiskFailing {
        error: String,
    },
    /// A write of the log, or an fsync that replies wait for, does not return.
    DiskHung,
    /// An fsync that no reply waits for does not return.
    FsyncStuck,
    SaveFailed,
    OutOfMemory,
    TooFewReplicas,
    SlowScript,
    NoLease,
    /// A handover, or the flip of a slot move, has held commands for so long that they are refused.
    ChangeStalled,
    /// Its log is ahead of the topology, so it takes no role.
    OutdatedTopology,
    /// A record did not replay as it ran, or a full sync broke off.
    IncompleteData,
}

/// Which commands a fault keeps from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refused {
    Nothing,
    Writes,
    All,
}

impl Fault {
    /// A name for scripts and metrics to match.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::DiskFailing { .. } => "disk-failing",
            Self::DiskHung => "disk-hung",
            Self::FsyncStuck => "fsync-stuck",
            Self::SaveFailed => "save-failed",
            Self::OutOfMemory => "out-of-memory",
            Self::TooFewReplicas => "too-few-replicas",
            Self::SlowScript => "slow-script",
            Self::NoLease => "no-lease",
            Self::ChangeStalled => "change-stalled",
            Self::OutdatedTopology => "outdated-topology",
            Self::IncompleteData => "incomplete-data",
        }
    }

    pub fn refused(&self) -> Refused {
        match self {
            Self::FsyncStuck => Refused::Nothing,
            Self::DiskFailing { .. } | Self::SaveFailed | Self::OutOfMemory | Self::TooFewReplicas => Refused::Writes,
            Self::DiskHung
            | Self::SlowScript
            | Self::NoLease
            | Self::ChangeStalled
            | Self::OutdatedTopology
            | Self::IncompleteData => Refused::All,
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::DiskFailing { .. } => "make room on its disk, or repair it; it then recovers by itself",
            Self::DiskHung | Self::FsyncStuck => "check its volume; it recovers by itself when the disk answers",
            Self::SaveFailed => "its log has the cause; mend that, and send it BGSAVE",
            Self::OutOfMemory => "raise the limit, add a shard, or set maxmemory and a maxmemory-policy that evicts",
            Self::TooFewReplicas => "bring a replica back, or lower min-replicas-to-write",
            Self::SlowScript => "wait for the script, or send SCRIPT KILL or FUNCTION KILL",
            Self::NoLease => "bring back its replicas, or a majority of the sentinels, which can then drop them",
            Self::ChangeStalled => "see that it can reach a majority of the sentinels, which finish or undo the change",
            Self::IncompleteData => "it refills from its primary by itself; its log has the cause",
            Self::OutdatedTopology => {
                "put the sentinels' newest folders back; or SAVE on one node of each shard, counting the spares that \
                 report this, and load those files into a new cluster with `cluster-cli import`"
            }
        }
    }
}

/// Follows the node's name in a sentence.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DiskFailing { error } => return write!(f, "refuses writes, as it cannot write its log: {error}"),
            Self::DiskHung => "refuses commands, as its disk does not answer",
            Self::FsyncStuck => "cannot make its log durable, as an fsync does not return",
            Self::SaveFailed => "refuses writes, as its last save failed",
            Self::OutOfMemory => {
                "refuses writes, as it is at maxmemory with nothing to evict, or near its cgroup's memory limit"
            }
            Self::TooFewReplicas => "refuses writes, as it has fewer replicas than min-replicas-to-write",
            Self::SlowScript => "refuses commands, as a script has run past busy-reply-threshold",
            Self::NoLease => "refuses commands, as its in-sync replicas do not renew its lease",
            Self::ChangeStalled => "refuses commands, as a handover or the flip of a slot move has stalled",
            Self::IncompleteData => "refuses commands, as its data is not a whole copy",
            Self::OutdatedTopology => "keeps its keys and serves none, as they are newer than the sentinels' state",
        })
    }
}
