//! Follows the topology. Every sentinel is asked for its next version, and the newest answer counts.
//!
//! An old map does no harm, since nodes bounce what is not theirs. So the gateway serves on with no sentinel at all.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use picket_protocol::gateway::{GatewayReport, MapRequest, ShardMap};
use picket_protocol::topology::{Address, ClusterId};
use picket_runtime::client::{Client, ClientError, ErrorCode};
use picket_runtime::link::{Redial, Secret};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::directory::Directory;
use crate::routing::Map;

/// A sentinel answers within a second, even with no news.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Discovery {
    pub directory: Arc<Directory>,
    /// They are asked even when the topology does not list them, since it may know them by other addresses.
    pub seeds: Vec<Address>,
    pub group: Option<String>,
    pub password: Option<Secret>,
    pub report: Box<dyn Fn() -> GatewayReport + Send + Sync>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Of the map in use.
    version: Option<(ClusterId, u64)>,
    listed: Vec<Address>,
    asked: BTreeSet<Address>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it wants a password; give it with --sentinel-password")]
    NeedsPassword,
    #[error(transparent)]
    Client(ClientError),
    #[error("it does not answer")]
    Silent(#[from] Elapsed),
    #[error("its answer is no map of shards")]
    Malformed(#[from] serde_json::Error),
    #[error("it belongs to another cluster; restart the gateway to serve that one")]
    Foreign,
    #[error("it has been removed")]
    Removed,
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(text) if ErrorCode::of(&text) == ErrorCode::NoAuth => Self::NeedsPassword,
            error => Self::Client(error),
        }
    }
}

impl Discovery {
    pub fn start(self) {
        let discovery = Arc::new(self);
        discovery.ask(&mut discovery.state.lock(), &discovery.seeds);
    }

    fn ask(self: &Arc<Self>, state: &mut State, sentinels: &[Address]) {
        for sentinel in sentinels.iter().filter(|&sentinel| state.asked.insert(sentinel.clone())) {
            tokio::spawn(self.clone().follow(sentinel.clone()));
        }
    }

    fn is_wanted(&self, sentinel: &Address) -> bool {
        self.seeds.contains(sentinel) || self.state.lock().listed.contains(sentinel)
    }

    async fn follow(self: Arc<Self>, sentinel: Address) {
        let mut redial = Redial::new(Duration::from_millis(20)..=Duration::from_millis(500));
        while self.is_wanted(&sentinel) {
            redial.wait().await;
            let Err(error) = self.poll(&sentinel).await;
            redial.warn_once(format_args!("no topology from the sentinel {sentinel}: {error}"));
        }
        self.state.lock().asked.remove(&sentinel);
    }

    async fn poll(self: &Arc<Self>, sentinel: &Address) -> Result<Infallible, Error> {
        let mut client =
            timeout(ANSWER_TIMEOUT, Client::connect(sentinel.endpoint())).await?.map_err(ClientError::from)?;
        if let Some(password) = &self.password {
            timeout(ANSWER_TIMEOUT, client.call(&["AUTH", "default", password.expose()])).await??;
        }
        let own_ip = client.socket().socket().local_addr().map_err(ClientError::from)?.ip();
        let mut known_version = None;
        while self.is_wanted(sentinel) {
            let mut gateway = (self.report)();
            if gateway.address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
                gateway.address.host = own_ip.to_string();
            }
            let request = serde_json::to_string(&MapRequest { group: self.group.clone(), known_version, gateway })?;
            let reply = timeout(ANSWER_TIMEOUT, client.call(&["PICKET.SHARDS", &request])).await??;
            if let Some(json) = reply.as_bytes() {
                let map: ShardMap = serde_json::from_slice(json)?;
                known_version = Some(map.version);
                self.adopt(map)?;
            }
        }
        Err(Error::Removed)
    }

    fn adopt(self: &Arc<Self>, ShardMap { cluster, version, sentinels, shards }: ShardMap) -> Result<(), Error> {
        let Some(cluster) = cluster else { return Ok(()) };
        let mut state = self.state.lock();
        let old = self.directory.map();
        match state.version {
            Some((own, _)) if own != cluster && !old.shards.is_empty() => return Err(Error::Foreign),
            Some((own, newest)) if own == cluster && version <= newest => return Ok(()),
            None if shards.is_empty() => match &self.group {
                Some(name) => tracing::warn!("the sentinels watch no group {name:?} yet"),
                None => tracing::warn!("the sentinels have no cluster yet; to serve a sentinel group, give --name"),
            },
            _ => {}
        }
        state.version = Some((cluster, version));
        self.ask(&mut state, &sentinels);
        state.listed = sentinels;
        if shards != old.shards {
            for shard in shards.iter().filter(|new| old.shard(new.id).is_none_or(|old| old.primary != new.primary)) {
                tracing::info!("the primary of shard {} is {}", shard.id, shard.primary);
            }
            self.directory.map.send_replace(Arc::new(Map::new(cluster, shards, self.group.is_none())));
        }
        Ok(())
    }
}
