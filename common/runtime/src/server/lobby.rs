//! Bounds the connections that have no permit among `maxclients`, so that they cannot use up the file descriptors.
//!
//! They cannot just be closed: one may be a link, which gets in however full the server is, and the others should hear
//! why they are refused. So a few wait here, and make way as soon as more arrive.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use crate::startup::reserved_files;

/// What a connection gets to say that it is a link, however many wait behind it.
const LEAST_STAY: Duration = Duration::from_millis(50);

pub(super) struct Lobby {
    seats: Arc<Semaphore>,
    /// How many listeners wait for a seat.
    waiting: watch::Sender<usize>,
}

/// Given back when dropped.
pub(super) struct Seat {
    _permit: OwnedSemaphorePermit,
    since: Instant,
    waiting: watch::Receiver<usize>,
}

impl Default for Lobby {
    /// It takes a quarter of the descriptors that are kept from clients.
    fn default() -> Self {
        Self { seats: Arc::new(Semaphore::new(reserved_files().div_ceil(4) as usize)), waiting: watch::Sender::new(0) }
    }
}

impl Lobby {
    /// The listener must accept nothing meanwhile. Connections that wait in the kernel's queue take no descriptor.
    pub(super) async fn enter(&self) -> Seat {
        let permit = match self.seats.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.waiting.send_modify(|count| *count += 1);
                let permit = self.seats.clone().acquire_owned().await.expect("the lobby is never closed");
                self.waiting.send_modify(|count| *count -= 1);
                permit
            }
        };
        Seat { _permit: permit, since: Instant::now(), waiting: self.waiting.subscribe() }
    }
}

impl Seat {
    /// Runs `work`, but gives it up if another connection needs this seat.
    pub(super) async fn while_free<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let wanted = async {
            sleep_until(self.since + LEAST_STAY).await;
            _ = self.waiting.clone().wait_for(|&count| count > 0).await;
        };
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = wanted => None,
        }
    }
}
