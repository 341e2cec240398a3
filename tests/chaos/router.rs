//! A client of one slot's primary that never sends a command twice, so that each has exactly one fate.

use std::net::SocketAddr;
use std::time::Duration;

use picket_protocol::slot::Slot;
use picket_tests::{Client, Deployment, GROUP_NAME};
use redis::{FromRedisValue, RedisResult, ToRedisArgs};

/// Errors that a server gives instead of running the command.
const REFUSALS: [&str; 6] = ["MOVED", "CLUSTERDOWN", "TRYAGAIN", "LOADING", "READONLY", "MASTERDOWN"];

const ASKING_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum Failure {
    /// The command has not run and never will.
    Refused,
    /// It may have run, or may yet.
    Unknown,
}

pub struct Router {
    /// The nodes of a cluster, or the sentinels of a group.
    guides: Vec<SocketAddr>,
    is_cluster: bool,
    slot: Slot,
    timeout: Duration,
    client: Option<Client>,
}

impl Router {
    pub fn new(deployment: &Deployment, slot: Slot, timeout: Duration) -> Self {
        let is_cluster = deployment.is_cluster();
        let guides = if is_cluster { &deployment.nodes } else { &deployment.sentinels };
        Self { guides: guides.iter().map(|guide| guide.address()).collect(), is_cluster, slot, timeout, client: None }
    }

    pub fn call<T: FromRedisValue>(&mut self, words: impl ToRedisArgs) -> Result<T, Failure> {
        self.exchange(|client| client.try_call(words))
    }

    /// For more than one command, [`Failure::Refused`] speaks only of the one that failed.
    pub fn exchange<T>(&mut self, talk: impl FnOnce(&mut Client) -> RedisResult<T>) -> Result<T, Failure> {
        let mut client = self.client.take().or_else(|| self.connect()).ok_or(Failure::Refused)?;
        let reply = talk(&mut client).map_err(|error| match error.code() {
            Some(code) if REFUSALS.contains(&code) => Failure::Refused,
            _ => Failure::Unknown,
        })?;
        self.client = Some(client);
        Ok(reply)
    }

    /// Believes any guide, however out of date, as real clients do.
    fn connect(&self) -> Option<Client> {
        let mut guide = Client::connect(*fastrand::choice(&self.guides)?, ASKING_TIMEOUT).ok()?;
        let primary = if self.is_cluster { guide.owner_of(self.slot) } else { guide.primary_of_group(GROUP_NAME) };
        Client::connect(primary.ok()??, self.timeout).ok()
    }
}
