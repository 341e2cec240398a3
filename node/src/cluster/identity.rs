//! Who the node is. This is all that it keeps of the cluster: never a role.

use std::io;
use std::path::Path;

use picket_protocol::topology::{Address, ClusterId, NodeId};
use serde::{Deserialize, Serialize};

use crate::log::folder::LogError;
use crate::system::{durable, fs};

const FILE: &str = "identity.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: NodeId,
    pub cluster: Option<ClusterId>,
    /// As last heard, in case those on the command line have been replaced.
    pub sentinels: Vec<Address>,
    /// Whether it was put under sentinels while it ran, and so stays under them without being told to.
    pub is_enrolled: bool,
}

impl Identity {
    pub fn new(id: NodeId) -> Self {
        Self { id, cluster: None, sentinels: Vec::new(), is_enrolled: false }
    }

    /// A folder without one gets a new id.
    pub fn load(data_folder: &Path) -> Result<Self, LogError> {
        let path = data_folder.join(FILE);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| LogError::unreadable(&path, error)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::new(NodeId::random())),
            Err(error) => Err(LogError::at(&path)(error)),
        }
    }

    pub fn save(&self, data_folder: &Path) -> io::Result<()> {
        durable::replace(&data_folder.join(FILE), |file| Ok(serde_json::to_writer_pretty(file, self)?))
    }
}
