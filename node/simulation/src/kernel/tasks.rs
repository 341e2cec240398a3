//! Async runtimes. Each has one thread, which polls its ready tasks in an order drawn from the seed.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::scheduler::{self, ProcessId, TaskContext, ThreadId};
use super::take_any;

#[derive(Clone, Copy, Debug)]
pub struct RuntimeId(usize);

#[derive(Clone, Copy, Debug)]
pub struct TaskId(usize);

/// Whether a runtime's tasks may wait for a lock or the disk. A run fails if one does that may not.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    Allowed,
    Forbidden,
}

struct Runtime {
    process: ProcessId,
    thread: ThreadId,
    ready: Vec<usize>,
    /// By the process's clock.
    alarms: BinaryHeap<Reverse<(Duration, usize)>>,
}

struct Task {
    runtime: usize,
    /// `None` while it is polled, and after its end.
    body: Option<Body>,
    is_ready: bool,
    alarm: Option<Duration>,
}

struct Body {
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
}

#[derive(Default)]
struct Tasks {
    runtimes: Vec<Runtime>,
    tasks: Vec<Task>,
}

thread_local! {
    static TASKS: RefCell<Tasks> = RefCell::default();
}

pub(super) fn reset() {
    TASKS.take();
}

/// Starts one in the current process.
pub fn new_runtime(blocking: Blocking) -> RuntimeId {
    let id = TASKS.with_borrow(|all| all.runtimes.len());
    let thread = scheduler::spawn(move || serve(id, blocking));
    let runtime =
        Runtime { process: scheduler::current().process, thread, ready: Vec::new(), alarms: BinaryHeap::new() };
    TASKS.with_borrow_mut(|all| all.runtimes.push(runtime));
    RuntimeId(id)
}

/// That of this thread, or of the one that started it.
pub fn current_runtime() -> RuntimeId {
    RuntimeId(scheduler::task_context().runtime.expect("tasks are spawned from a runtime"))
}

pub fn spawn(runtime: RuntimeId, future: impl Future<Output = ()> + 'static) -> TaskId {
    TASKS.with_borrow_mut(|all| {
        let id = all.tasks.len();
        let body = Body { future: Box::pin(future), waker: Arc::new(TaskId(id)).into() };
        all.tasks.push(Task { runtime: runtime.0, body: Some(body), is_ready: false, alarm: None });
        all.wake(id);
        TaskId(id)
    })
}

/// Drops a task that waits.
pub fn abort(task: TaskId) {
    let body = TASKS.with_borrow_mut(|all| all.tasks[task.0].body.take());
    drop(body);
}

/// Drops those of a dead process.
pub fn abort_all(process: ProcessId) {
    let bodies: Vec<Body> = TASKS.with_borrow_mut(|Tasks { runtimes, tasks }| {
        let own = tasks.iter_mut().filter(|task| runtimes[task.runtime].process == process);
        own.filter_map(|task| task.body.take()).collect()
    });
    drop(bodies);
}

/// Has what is being polled woken no later than the process's clock shows `deadline`.
///
/// A task has one alarm, for the earliest of its timers. It polls them all when it wakes, and the rest then ask again.
pub fn wake_by(deadline: Duration) {
    let Some(id) = scheduler::task_context().task else { return scheduler::unpark_by(deadline) };
    TASKS.with_borrow_mut(|Tasks { runtimes, tasks }| {
        let task = &mut tasks[id];
        if task.alarm.is_none_or(|alarm| deadline < alarm) {
            task.alarm = Some(deadline);
            runtimes[task.runtime].alarms.push(Reverse((deadline, id)));
        }
    });
}

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        TASKS.with_borrow_mut(|all| all.wake(self.0));
    }
}

fn serve(runtime: usize, blocking: Blocking) {
    let may_block = blocking == Blocking::Allowed;
    while !scheduler::current().is_dead {
        match TASKS.with_borrow_mut(|all| all.next_to_poll(runtime)) {
            Ok((id, mut body)) => {
                scheduler::set_task_context(TaskContext { may_block, runtime: Some(runtime), task: Some(id) });
                if body.future.as_mut().poll(&mut Context::from_waker(&body.waker)).is_pending() {
                    TASKS.with_borrow_mut(|all| all.tasks[id].body = Some(body));
                }
            }
            Err(next_alarm) => scheduler::suspend(next_alarm),
        }
    }
}

impl Tasks {
    fn wake(&mut self, id: usize) {
        let task = &mut self.tasks[id];
        if !std::mem::replace(&mut task.is_ready, true) {
            let runtime = &mut self.runtimes[task.runtime];
            runtime.ready.push(id);
            scheduler::unpark(runtime.thread);
        }
    }

    /// A task that is ready, or else the time of the next alarm.
    fn next_to_poll(&mut self, runtime: usize) -> Result<(usize, Body), Duration> {
        let Runtime { ready, alarms, .. } = &mut self.runtimes[runtime];
        let now = scheduler::current().uptime;
        while let Some(&Reverse((at, id))) = alarms.peek().filter(|&&Reverse((at, _))| at <= now) {
            alarms.pop();
            let task = &mut self.tasks[id];
            if task.alarm.take_if(|alarm| *alarm == at).is_some() && !std::mem::replace(&mut task.is_ready, true) {
                ready.push(id);
            }
        }
        while let Some(id) = take_any(ready) {
            self.tasks[id].is_ready = false;
            if let Some(body) = self.tasks[id].body.take() {
                return Ok((id, body));
            }
        }
        Err(alarms.peek().map_or(Duration::MAX, |&Reverse((at, _))| at))
    }
}
