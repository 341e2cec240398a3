//! Asking a node for proof that it is a serving primary, and that its log so far will survive a failover.

use anyhow::Result;
use picket_runtime::client::ErrorCode;
use tokio::time::Instant;

use crate::access::{Connection, refusal_code};

/// Where a shard's log ended when it was confirmed.
#[derive(Clone)]
pub struct Confirmed {
    /// It names one primary's term. While it stays the same, the log has lost nothing.
    pub era: String,
    offset: String,
}

/// Fails with [`ErrorCode::Lost`] if the node's log does not hold `earlier`.
pub async fn confirm(connection: &mut Connection, earlier: Option<&Confirmed>) -> Result<Confirmed> {
    let mut words = vec!["PICKET.CONFIRM"];
    words.extend(earlier.iter().flat_map(|earlier| [earlier.era.as_str(), earlier.offset.as_str()]));
    let deadline = Instant::now() + connection.timeout;
    let reply = loop {
        match connection.call(&words).await {
            Err(error) if refusal_code(&error) == Some(ErrorCode::TryAgain) && Instant::now() < deadline => {}
            reply => break reply?,
        }
    };
    let text = |at: usize| Some(reply.as_array()?.get(at)?.as_str()?.to_owned());
    let (era, offset) = text(0).zip(text(1)).ok_or_else(|| connection.garbled())?;
    Ok(Confirmed { era, offset })
}
