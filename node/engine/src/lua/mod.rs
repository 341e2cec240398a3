//! Lua 5.1, as `picket-lua-sys` builds it, behind a safe interface with bounds on a script's memory, depth and time.
//!
//! Lua raises an error with `longjmp`, which must not cross a Rust frame. So **no error is ever raised under Rust**. A
//! native function returns its fault for C to raise. While Rust runs no memory is refused and no table is read-only,
//! and it minds the limit itself. Nor does Lua code run under a native function: every access is raw, and scripts
//! cannot make finalizers.
#![allow(unsafe_code)]

mod fault;
mod number;
mod stack;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

pub use fault::{CompileError, Fault};
pub use number::{parse_leading_number, to_signed, to_unsigned};
use picket_lua_sys::{self as ffi, lua_Debug, lua_State};
pub use stack::{Kept, Stack, Value};

/// A place on the stack. A native function's arguments are numbered from 1.
pub type StackIndex = usize;

/// Past this Lua has limits of its own, such as on the size of a table, and would raise errors about them under Rust.
const MOST_MEMORY: usize = 1 << 30;

/// The slot at the bottom of the stack, where the handler of every call stays.
const ERROR_HANDLER: StackIndex = 1;

/// Reads its arguments from the stack, pushes its results, and says how many.
pub type Native<C> = fn(&mut Stack, &mut C) -> Result<usize, Fault>;

/// What scripts run in.
pub trait Context: Sized + 'static {
    const NATIVES: &[(&str, Native<Self>)];

    /// Called often while a script runs. Says whether it may go on.
    fn tick(&mut self) -> bool;
}

#[derive(Debug)]
pub enum Failure {
    /// What the error handler made of the error is on top of the stack.
    Raised,
    /// Lua does not say where.
    OutOfMemory,
    /// By [`Context::tick`].
    Stopped(Option<SourceLine>),
}

#[derive(Debug)]
pub struct SourceLine {
    /// Its name, such as `@user_script`.
    pub chunk: String,
    pub line: i32,
}

/// What the callbacks of one interpreter share.
struct Shared {
    limit: Cell<usize>,
    context: Cell<*mut c_void>,
    /// Where the thread's stack stood when the script was called.
    stack_base: Cell<usize>,
    /// Set when the script is stopped.
    stop: Cell<Option<Failure>>,
}

pub struct Lua<C> {
    stack: Stack,
    context: PhantomData<fn(&mut C)>,
}

// SAFETY: the interpreter is tied to no thread, and is reached only through its one owner.
unsafe impl<C> Send for Lua<C> {}

impl<C: Context> Lua<C> {
    /// With the base, table, string and math libraries.
    pub fn new() -> Self {
        let shared = NonNull::from(Box::leak(Box::new(Shared {
            limit: Cell::new(usize::MAX),
            context: Cell::new(ptr::null_mut()),
            stack_base: Cell::new(0),
            stop: Cell::new(None),
        })));
        // SAFETY: `Shared` lives until the state is closed. Opening a library could fail only for lack of memory.
        unsafe {
            let state = ffi::picket_open(shared.as_ptr().cast(), allocate, call_native::<C>, tick::<C>);
            for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            ffi::lua_pushnil(state);
            Self { stack: Stack::new(state, shared, ERROR_HANDLER), context: PhantomData }
        }
    }

    pub fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    pub fn used_memory(&self) -> usize {
        // SAFETY: the state is alive.
        unsafe { ffi::picket_used_memory(self.stack.state) }
    }

    #[inline]
    pub fn set_memory_limit(&mut self, bytes: usize) {
        let bytes = bytes.min(MOST_MEMORY);
        if self.stack.shared().limit.replace(bytes) != bytes {
            // SAFETY: the state is alive.
            unsafe { ffi::picket_set_memory_limit(self.stack.state, bytes) };
        }
    }

    /// Pushes a table of the natives' indexes by name, and the function `bind(index, state)` that makes one callable.
    pub fn push_natives(&mut self) -> Result<(), Fault> {
        let table = self.stack.push_table(0, C::NATIVES.len())?;
        for (index, (name, _)) in C::NATIVES.iter().enumerate() {
            self.stack.push_number(index as f64);
            self.stack.set_field(table, name);
        }
        // SAFETY: a push.
        unsafe { ffi::lua_pushcfunction(self.stack.state, ffi::picket_bind) };
        Ok(())
    }

    /// Pops the function that is given every error that a call does not catch, at the place where it is raised.
    pub fn set_error_handler(&mut self) {
        assert!(self.stack.get(self.stack.top()) == Value::Function);
        // SAFETY: a value is on top, and the slot is below it.
        unsafe { ffi::lua_replace(self.stack.state, ERROR_HANDLER as c_int) };
    }

    /// Calls the function at `function` with all that is above it, and leaves its first result there.
    #[inline]
    pub fn call(&mut self, function: StackIndex, context: &mut C) -> Result<(), Failure> {
        let state = self.stack.state;
        let shared = self.stack.shared();
        let arguments = self.stack.count_above(function);
        shared.context.set(ptr::from_mut(context).cast());
        shared.stack_base.set(stack_position());
        // SAFETY: the function and its arguments are on the stack, the handler is below them, and errors end here.
        let status = unsafe { ffi::picket_call(state, arguments, ERROR_HANDLER as c_int) };
        match (shared.stop.take(), status) {
            (Some(stop), _) => Err(stop),
            (None, 0) => Ok(()),
            (None, ffi::LUA_ERRMEM) => Err(Failure::OutOfMemory),
            (None, _) => Err(Failure::Raised),
        }
    }

    /// Whether a script has left so much behind that it should be collected now, since the next may be long in coming.
    #[inline]
    pub fn has_grown_much(&self, used_before: usize) -> bool {
        const MUCH: usize = 4 << 20;
        let used = self.used_memory();
        used > self.stack.memory_limit() / 2 || used > 2 * used_before + MUCH
    }

    /// Also shrinks the interpreter's own tables and buffers.
    pub fn collect_garbage(&mut self) {
        // SAFETY: nothing has a finalizer, so nothing runs or raises.
        unsafe { ffi::picket_release_memory(self.stack.state) };
    }
}

impl<C> Drop for Lua<C> {
    fn drop(&mut self) {
        // SAFETY: once the state is closed, nothing refers to `Shared`.
        unsafe {
            ffi::lua_close(self.stack.state);
            drop(Box::from_raw(self.stack.shared.as_ptr()));
        }
    }
}

/// The program's own allocator, which unlike the C library's gives free pages back to the system.
///
/// # Safety
/// `block` is null, or came from here with `old_size`.
unsafe extern "C" fn allocate(_host: *mut c_void, block: *mut c_void, old_size: usize, size: usize) -> *mut c_void {
    // Lua's objects hold nothing wider than a double or a pointer.
    let layout = |size| Layout::from_size_align(size, align_of::<f64>()).expect("the memory limit bounds a size");
    // SAFETY: by the caller's promise, and no size of zero is asked for.
    let new = unsafe {
        match (block.is_null(), size) {
            (true, 0) => return ptr::null_mut(),
            (true, _) => alloc::alloc(layout(size)),
            (false, 0) => {
                alloc::dealloc(block.cast(), layout(old_size));
                return ptr::null_mut();
            }
            (false, _) => alloc::realloc(block.cast(), layout(old_size), size),
        }
    };
    // Lua would raise an error, perhaps under Rust.
    if new.is_null() { alloc::handle_alloc_error(layout(size)) } else { new.cast() }
}

fn stack_position() -> usize {
    let marker = 0_u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// # Safety
/// `state` is a thread of a living [`Lua`].
unsafe fn shared_of<'a>(state: *mut lua_State) -> &'a Shared {
    // SAFETY: `Lua::new` made `Shared` the host's pointer.
    unsafe { &*ffi::picket_host(state).cast() }
}

/// # Safety
/// Only the interpreter calls this and the other callbacks below, for a living [`Lua`].
unsafe extern "C" fn call_native<C: Context>(state: *mut lua_State, index: c_int) -> c_int {
    // SAFETY: Lua runs only within `Lua::call`, which lends the context. Callbacks do not nest to share it.
    let (shared, context) = unsafe {
        let shared = shared_of(state);
        (shared, &mut *shared.context.get().cast::<C>())
    };
    let (_, native) = C::NATIVES[index as usize];
    let mut stack = Stack::new(state, shared.into(), 0);
    match native(&mut stack, context) {
        Ok(count) => {
            assert!(count <= stack.top(), "the results are on the stack");
            count as c_int
        }
        Err(fault) => stack.push_fault(fault),
    }
}

unsafe extern "C" fn tick<C: Context>(state: *mut lua_State) -> c_int {
    // SAFETY: as in `call_native`.
    unsafe {
        let shared = shared_of(state);
        let may_go_on = (*shared.context.get().cast::<C>()).tick();
        if !may_go_on {
            shared.stop.set(Some(Failure::Stopped(place_of(state, 0))));
        }
        may_go_on.into()
    }
}

/// Where the function at this level of the call stack is, or its caller if it is not written in Lua. Redis names the
/// same place.
///
/// # Safety
/// `state` is a thread of a living [`Lua`].
unsafe fn place_of(state: *mut lua_State, level: c_int) -> Option<SourceLine> {
    // SAFETY: zeroes are a valid `lua_Debug`, and `lua_getinfo` fills in the fields that are read. It raises nothing.
    unsafe {
        let frame_at = |level| {
            let mut frame: lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(state, level, &mut frame) == 0 {
                return None;
            }
            ffi::lua_getinfo(state, c"Sl".as_ptr(), &mut frame);
            Some(frame)
        };
        let mut frame = frame_at(level)?;
        if CStr::from_ptr(frame.what) == c"C" {
            frame = frame_at(level + 1)?;
        }
        Some(SourceLine { chunk: CStr::from_ptr(frame.source).to_string_lossy().into_owned(), line: frame.currentline })
    }
}
