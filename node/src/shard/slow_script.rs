//! How connections reach the engine while a slow script holds its lock: they leave callbacks, and the script runs them.

use std::time::Duration;

use picket_engine::Engine;
use tokio::sync::oneshot;

use crate::system::sync::{Mutex, mpsc};
use crate::system::task::{self, Handle};

type Callback = Box<dyn FnOnce(&mut Engine) + Send>;

/// `Some` for as long as a slow script runs.
#[derive(Default)]
pub struct SlowScript(Mutex<Option<Vec<Callback>>>);

impl SlowScript {
    pub fn is_running(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Has the script do `work`. `None` if there is no such script, or if it ends first.
    pub async fn ask<R: Send + 'static>(&self, work: impl FnOnce(&mut Engine) -> R + Send + 'static) -> Option<R> {
        let (done, result) = oneshot::channel();
        self.0.lock().as_mut()?.push(Box::new(|engine| _ = done.send(work(engine))));
        result.await.ok()
    }

    /// For the script's thread, which is one of `workers`.
    pub fn attend(&self, engine: &mut Engine, workers: &Handle) {
        let callbacks = self.0.lock().replace(Vec::new());
        match callbacks {
            Some(callbacks) => callbacks.into_iter().for_each(|callback| callback(engine)),
            None => {
                tracing::warn!("a script has run past busy-reply-threshold: other clients get BUSY until it ends");
                leave(workers);
            }
        }
    }

    pub fn end(&self) {
        *self.0.lock() = None;
        tracing::warn!("the slow script has ended");
    }
}

/// Hands this worker's other connections to a new thread, and waits until that thread runs.
fn leave(workers: &Handle) {
    let (taken_over, wait) = mpsc::channel();
    workers.spawn(async move { taken_over.send(()) });
    task::block_in_place(|| _ = wait.recv_timeout(Duration::from_secs(5)));
}
