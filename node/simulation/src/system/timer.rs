//! How a task waits for a time.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub use super::clock::Instant;
use crate::kernel::tasks;

pub struct Sleep(Instant);

impl Sleep {
    pub fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        self.0 = deadline;
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        let deadline = self.0;
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        tasks::wake_by(deadline.0);
        Poll::Pending
    }
}

pub fn sleep(length: Duration) -> Sleep {
    Sleep(Instant::now() + length)
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep(deadline)
}

#[derive(Debug)]
pub struct Elapsed;

impl From<Elapsed> for io::Error {
    fn from(_: Elapsed) -> Self {
        io::ErrorKind::TimedOut.into()
    }
}

pub fn timeout<F: Future>(length: Duration, future: F) -> impl Future<Output = Result<F::Output, Elapsed>> {
    let deadline = sleep(length);
    async {
        tokio::select! {
            biased;
            outcome = future => Ok(outcome),
            () = deadline => Err(Elapsed),
        }
    }
}
