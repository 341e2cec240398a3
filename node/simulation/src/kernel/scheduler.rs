//! Processes and their threads. A thread is a coroutine, which runs until it waits for something.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::{Clock, now, take_any};

const STACK_LEN: usize = 1 << 20;
/// More turns than this at one instant are a loop that never waits.
const MOST_TURNS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadId(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Running,
    Paused,
    /// Its threads unwind, to free their memory. They can no longer touch a disk or a socket.
    Dead,
}

struct Process {
    machine: usize,
    clock: Clock,
    status: Status,
    threads: Vec<usize>,
}

struct Thread {
    process: ProcessId,
    /// `None` while it runs, and after its end.
    coroutine: Option<Coroutine<(), (), ()>>,
    is_ready: bool,
    alarm: Option<Duration>,
}

#[derive(Default)]
struct Scheduler {
    processes: Vec<Process>,
    threads: Vec<Thread>,
    ready: Vec<usize>,
    alarms: BinaryHeap<Reverse<(Duration, usize)>>,
    /// What the first thread that panicked said.
    panic: Option<String>,
}

/// The process whose code runs.
#[derive(Clone, Copy)]
pub struct Current {
    pub process: ProcessId,
    pub machine: usize,
    pub clock: Clock,
    pub uptime: Duration,
    pub is_dead: bool,
}

/// What each thread has for itself. It keeps that on its own stack while it waits.
#[derive(Clone, Copy)]
struct Locals {
    id: ThreadId,
    yielder: *const Yielder<(), ()>,
    is_unwinding: bool,
    context: TaskContext,
}

/// Where a thread stands with the async runtimes.
#[derive(Clone, Copy)]
pub(super) struct TaskContext {
    pub may_block: bool,
    pub runtime: Option<usize>,
    pub task: Option<usize>,
}

/// What a thread of a dead process unwinds with.
struct Killed;

thread_local! {
    static SCHEDULER: RefCell<Scheduler> = RefCell::default();
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
    static LOCALS: Cell<Option<Locals>> = const { Cell::new(None) };
}

pub(super) fn reset() {
    SCHEDULER.take();
}

pub fn new_process(machine: usize) -> ProcessId {
    let process = Process { machine, clock: Clock::random(), status: Status::Running, threads: Vec::new() };
    SCHEDULER.with_borrow_mut(|scheduler| {
        scheduler.processes.push(process);
        ProcessId(scheduler.processes.len() - 1)
    })
}

pub fn pause(process: ProcessId) {
    set_status(process, Status::Paused);
}

pub fn resume(process: ProcessId) {
    set_status(process, Status::Running);
    SCHEDULER.with_borrow_mut(|Scheduler { processes, threads, ready, .. }| {
        for &id in &processes[process.0].threads {
            if threads[id].is_ready && !ready.contains(&id) {
                ready.push(id);
            }
        }
    });
}

/// Returns once all of its threads have ended.
pub fn kill(process: ProcessId) {
    set_status(process, Status::Dead);
    // They take turns, since one may need a lock that another gives up as it unwinds.
    for _ in 0..MOST_TURNS {
        let threads = SCHEDULER.with_borrow(|scheduler| scheduler.processes[process.0].threads.clone());
        if threads.is_empty() {
            return;
        }
        threads.into_iter().for_each(run);
    }
    panic!("the threads of a killed process do not end");
}

fn set_status(process: ProcessId, status: Status) {
    SCHEDULER.with_borrow_mut(|scheduler| scheduler.processes[process.0].status = status);
}

/// Runs `work` as a part of `process`. Outside of a thread it must not wait.
pub fn enter<T>(process: ProcessId, work: impl FnOnce() -> T) -> T {
    let current = SCHEDULER.with_borrow(|scheduler| {
        let Process { machine, clock, status, .. } = scheduler.processes[process.0];
        Current { process, machine, clock, uptime: clock.read(), is_dead: status == Status::Dead }
    });
    let before = CURRENT.replace(Some(current));
    let outcome = work();
    CURRENT.set(before);
    outcome
}

pub fn current() -> Current {
    try_current().expect("the node's code runs within a process")
}

pub fn try_current() -> Option<Current> {
    CURRENT.get()
}

pub fn is_on_thread() -> bool {
    LOCALS.get().is_some()
}

pub fn current_thread() -> ThreadId {
    locals().id
}

pub(super) fn task_context() -> TaskContext {
    locals().context
}

pub(super) fn set_task_context(context: TaskContext) {
    set_locals(Locals { context, ..locals() });
}

fn locals() -> Locals {
    LOCALS.get().expect("only a thread can wait")
}

fn set_locals(locals: Locals) {
    LOCALS.set(Some(locals));
}

/// Starts a thread in the current process.
pub fn spawn(body: impl FnOnce() + 'static) -> ThreadId {
    let process = current().process;
    let id = ThreadId(SCHEDULER.with_borrow(|scheduler| scheduler.threads.len()));
    let runtime = LOCALS.get().and_then(|locals| locals.context.runtime);
    let context = TaskContext { may_block: true, runtime, task: None };
    let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
    let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_LEN).expect("there is memory for a stack"));
    let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
        set_locals(Locals { id, yielder, is_unwinding: false, context });
        if !current().is_dead
            && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(body))
        {
            note_panic(&*payload);
        }
    });
    SCHEDULER.with_borrow_mut(|scheduler| {
        scheduler.threads.push(Thread { process, coroutine: Some(coroutine), is_ready: false, alarm: None });
        scheduler.processes[process.0].threads.push(id.0);
    });
    unpark(id);
    id
}

fn note_panic(payload: &(dyn Any + Send)) {
    if !payload.is::<Killed>() {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        SCHEDULER.with_borrow_mut(|scheduler| _ = scheduler.panic.get_or_insert(text.unwrap_or_default().to_owned()));
    }
}

pub fn take_panic() -> Option<String> {
    SCHEDULER.with_borrow_mut(|scheduler| scheduler.panic.take())
}

/// Waits for [`unpark`], or until the process's clock shows `deadline`. It may return sooner.
///
/// If the process is killed meanwhile, the thread unwinds from here.
pub fn park(deadline: Duration) {
    assert_may_block();
    suspend(deadline);
    let locals = locals();
    if current().is_dead && !locals.is_unwinding {
        set_locals(Locals { is_unwinding: true, ..locals });
        panic::resume_unwind(Box::new(Killed));
    }
}

/// Heartbeats and pings must get through whatever else is stuck.
pub fn assert_may_block() {
    assert!(task_context().may_block || current().is_dead, "the control runtime waits for a lock or the disk");
}

/// Like [`park`], for a thread that ends by itself when its process is dead.
#[allow(unsafe_code)]
pub(super) fn suspend(deadline: Duration) {
    let locals = locals();
    unpark_by(deadline);
    // SAFETY: `LOCALS` is set only while that coroutine runs, and its yielder lives as long as it does.
    unsafe { &*locals.yielder }.suspend(());
    set_locals(locals);
}

pub fn sleep(length: Duration) {
    let deadline = current().uptime.saturating_add(length);
    while current().uptime < deadline && !current().is_dead {
        park(deadline);
    }
}

pub fn unpark(thread: ThreadId) {
    SCHEDULER.with_borrow_mut(|scheduler| scheduler.make_ready(thread.0));
}

/// Has the current thread woken no later than its clock shows `deadline`.
pub(super) fn unpark_by(deadline: Duration) {
    let Some(at) = current().clock.time_of(deadline) else { return };
    let id = current_thread().0;
    SCHEDULER.with_borrow_mut(|scheduler| {
        // An earlier alarm does too, since a thread that wakes too soon asks again.
        if scheduler.threads[id].alarm.is_none_or(|alarm| at < alarm) {
            scheduler.threads[id].alarm = Some(at);
            scheduler.alarms.push(Reverse((at, id)));
        }
    });
}

/// Unparks the current thread.
pub fn waker() -> Waker {
    Arc::new(current_thread()).into()
}

impl Wake for ThreadId {
    fn wake(self: Arc<Self>) {
        unpark(*self);
    }
}

/// The true time at which a thread next has something to do by itself.
pub fn next_alarm() -> Option<Duration> {
    SCHEDULER.with_borrow(|scheduler| scheduler.alarms.peek().map(|&Reverse((at, _))| at))
}

/// Runs threads until all of them wait.
pub fn run_ready() {
    for _ in 0..MOST_TURNS {
        let Some(id) = SCHEDULER.with_borrow_mut(Scheduler::next_to_run) else { return };
        run(id);
    }
    panic!("a thread spins without ever waiting");
}

fn run(id: usize) {
    let (process, coroutine) = SCHEDULER.with_borrow_mut(|scheduler| {
        let thread = &mut scheduler.threads[id];
        thread.is_ready = false;
        (thread.process, thread.coroutine.take())
    });
    let Some(mut coroutine) = coroutine else { return };
    let outcome = enter(process, || coroutine.resume(()));
    LOCALS.set(None);
    SCHEDULER.with_borrow_mut(|scheduler| match outcome {
        CoroutineResult::Yield(()) => scheduler.threads[id].coroutine = Some(coroutine),
        CoroutineResult::Return(()) => {
            scheduler.processes[process.0].threads.retain(|&other| other != id);
            SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
        }
    });
}

impl Scheduler {
    fn make_ready(&mut self, id: usize) {
        if !std::mem::replace(&mut self.threads[id].is_ready, true) {
            self.ready.push(id);
        }
    }

    fn next_to_run(&mut self) -> Option<usize> {
        while let Some(&Reverse((at, id))) = self.alarms.peek().filter(|&&Reverse((at, _))| at <= now()) {
            self.alarms.pop();
            if self.threads[id].alarm.take_if(|alarm| *alarm == at).is_some() {
                self.make_ready(id);
            }
        }
        // One that is passed over stays marked as ready, for when its process resumes.
        std::iter::from_fn(|| take_any(&mut self.ready))
            .find(|&id| self.processes[self.threads[id].process.0].status == Status::Running)
    }
}
