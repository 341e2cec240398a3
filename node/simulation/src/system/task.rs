//! Tasks, and the runtimes that run them.

use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{future, io};

use tokio::sync::oneshot;

use super::timer;
use crate::kernel::tasks::{self, Blocking, RuntimeId, TaskId};
use crate::kernel::{one_in, scheduler, up_to};

/// How long a thread of the blocking pool now and then takes to start, and a task that yields to run again.
const SLOW_START: Duration = Duration::from_millis(2);
const SLOW_TURN: Duration = Duration::from_micros(300);

#[derive(Clone)]
pub struct Handle(RuntimeId);

impl Handle {
    pub fn start(blocking: Blocking) -> Self {
        Self(tasks::new_runtime(blocking))
    }

    pub fn spawn<F: Future + 'static>(&self, future: F) -> JoinHandle<F::Output> {
        let (sender, receiver) = oneshot::channel();
        tasks::spawn(self.0, async move { _ = sender.send(future.await) });
        JoinHandle(receiver)
    }

    pub fn spawn_blocking<T: 'static>(&self, work: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
        spawn_blocking(work)
    }

    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        let waker = scheduler::waker();
        loop {
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return outcome;
            }
            scheduler::park(Duration::MAX);
        }
    }
}

pub struct JoinHandle<T>(oneshot::Receiver<T>);

#[derive(Debug)]
pub struct JoinError;

impl From<JoinError> for io::Error {
    fn from(_: JoinError) -> Self {
        Self::other("a task has panicked")
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(|_| JoinError)
    }
}

/// Tasks that end when it is dropped.
pub struct JoinSet<T>(Vec<TaskId>, PhantomData<T>);

impl<T> JoinSet<T> {
    pub fn new() -> Self {
        Self(Vec::new(), PhantomData)
    }

    pub fn spawn(&mut self, future: impl Future<Output = T> + 'static) {
        self.0.push(tasks::spawn(tasks::current_runtime(), async move { _ = future.await }));
    }

    pub async fn shutdown(&mut self) {
        *self = Self::new();
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(tasks::abort);
    }
}

pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    Handle(tasks::current_runtime()).spawn(future)
}

pub fn spawn_blocking<T: 'static>(work: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    let (sender, receiver) = oneshot::channel();
    scheduler::spawn(move || {
        if one_in(6) {
            scheduler::sleep(up_to(SLOW_START));
        }
        _ = sender.send(work());
    });
    JoinHandle(receiver)
}

/// Only a slow script calls it, and the simulation runs none.
pub fn block_in_place<T>(_work: impl FnOnce() -> T) -> T {
    unimplemented!("a simulated runtime has only one thread")
}

pub async fn yield_now() {
    if one_in(8) {
        return timer::sleep(up_to(SLOW_TURN)).await;
    }
    let mut has_yielded = false;
    future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
