//! Bounds the connections that have no place among `maxclients`, so that they cannot use up the file descriptors.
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

pub struct Lobby {
    places: Arc<Semaphore>,
    /// How many listeners wait for a place.
    waiting: watch::Sender<usize>,
}

/// Given back when dropped.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    since: Instant,
    waiting: watch::Receiver<usize>,
}

impl Default for Lobby {
    /// It takes a quarter of the descriptors that are kept from clients.
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(reserved_files().div_ceil(4) as usize)), waiting: watch::Sender::new(0) }
    }
}

impl Lobby {
    /// The listener must accept nothing meanwhile. Connections that wait in the kernel's queue take no descriptor.
    pub async fn enter(&self) -> Place {
        let permit = match self.places.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.waiting.send_modify(|count| *count += 1);
                let permit = self.places.clone().acquire_owned().await.expect("the lobby is never closed");
                self.waiting.send_modify(|count| *count -= 1);
                permit
            }
        };
        Place { _permit: permit, since: Instant::now(), waiting: self.waiting.subscribe() }
    }
}

impl Place {
    /// Runs `work`, but gives it up if another connection needs this place.
    pub async fn while_free<T>(&self, work: impl Future<Output = T>) -> Option<T> {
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
