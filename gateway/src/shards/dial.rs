//! Connects to a node as one of the gateway's users.

use std::ops::RangeInclusive;
use std::time::Duration;

use picket_protocol::topology::Address;
use picket_runtime::client::{Client, ClientError, ErrorCode};
use picket_runtime::startup::keep_alive;
use tokio::time::timeout;

/// Between attempts. A new primary may learn of its role a moment after the gateway does.
pub const PAUSES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// It finds a node's host gone, in twice this time, when no failover follows.
const KEEPALIVE: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Credentials {
    pub fn request(&self) -> [&[u8]; 3] {
        [b"AUTH", &self.user, &self.password]
    }
}

pub async fn dial(address: &Address, credentials: Option<&Credentials>) -> Result<Client, ClientError> {
    let mut client =
        timeout(CONNECT_TIMEOUT, Client::connect(address.endpoint())).await.map_err(std::io::Error::from)??;
    keep_alive(client.socket().socket(), KEEPALIVE)?;
    if let Some(credentials) = credentials {
        client.call(&credentials.request()).await?;
    }
    Ok(client)
}

/// Whether an error reply says that this user is not wanted, so that trying again is no use.
pub fn shuts_out(error: &str) -> bool {
    matches!(ErrorCode::of(error), ErrorCode::WrongPass | ErrorCode::NoAuth | ErrorCode::NoPerm | ErrorCode::Denied)
}
