//! LuaJIT's interpreter behind a safe interface, with bounds on a script's memory, depth and time.
//!
//! LuaJIT raises an error by unwinding, which would abort the process at the first Rust frame. So **no error is ever
//! raised under Rust**. A native function returns its fault for Lua code to raise, and the allocator refuses nothing
//! while Rust runs, which minds the limit itself. Nor does Lua code run under a native function: every access is raw,
//! and the sandbox lets scripts have neither finalizers nor error handlers that run before the stack is unwound.
#![allow(unsafe_code)]

mod dialect;
mod fault;
mod number;
mod stack;

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use mlua::ffi::{self, lua_Debug, lua_State};

pub use fault::Fault;
pub use number::format_number;
pub use stack::{Kept, Slot, Stack, Value};

/// A running script is looked at after this many instructions.
const INSTRUCTIONS_A_TICK: c_int = 100;
/// How much of the thread's stack a script may take, by calls that pass through C. Until the next tick it may take
/// twice as much again.
const SCRIPT_STACK: usize = 256 * 1024;

/// Reads its arguments from the stack, pushes its results, and says how many.
pub type Native<C> = fn(&mut Stack, &mut C) -> Result<usize, Fault>;

/// What scripts run in.
pub trait Context: Sized + 'static {
    /// In Lua, each returns `true` and its results, or `false` and its fault.
    const NATIVES: &[(&str, Native<Self>)];

    /// Called often while a script runs. Says whether it may go on.
    fn tick(&mut self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The error's value is on top of the stack.
    Raised,
    OutOfMemory,
    TooDeep,
    /// By [`Context::tick`].
    Stopped,
}

pub struct Failure {
    pub cause: Cause,
    /// Where in the user's code, if it has a frame left.
    pub line: Option<c_int>,
}

/// What the callbacks of one interpreter share. They find it as the allocator's argument.
struct Shared {
    allocator: (ffi::lua_Alloc, *mut c_void),
    used: Cell<usize>,
    limit: Cell<usize>,
    /// Whether Lua is running, and not Rust.
    may_raise: Cell<bool>,
    context: Cell<*mut c_void>,
    /// Where the thread's stack stood when the script was called.
    stack_base: Cell<usize>,
    stop: Cell<Option<Cause>>,
    line: Cell<Option<c_int>>,
}

pub struct Lua<C> {
    stack: Stack,
    context: PhantomData<fn(&mut C)>,
}

// SAFETY: the interpreter is tied to no thread, and is reached only through its one owner.
unsafe impl<C> Send for Lua<C> {}

impl<C: Context> Lua<C> {
    /// With the base, table, string, math and bit libraries. The compiler to machine code is never started.
    pub fn new() -> Self {
        // SAFETY: the state is new, and `Shared` lives until it is closed. No memory is refused yet, so nothing raises.
        unsafe {
            let state = ffi::luaL_newstate();
            assert!(!state.is_null(), "there is memory for an interpreter");
            let mut arena = ptr::null_mut();
            let allocate_in = ffi::lua_getallocf(state, &mut arena);
            let used = ffi::lua_gc(state, ffi::LUA_GCCOUNT, 0) * 1024 + ffi::lua_gc(state, ffi::LUA_GCCOUNTB, 0);
            let shared = NonNull::from(Box::leak(Box::new(Shared {
                allocator: (allocate_in, arena),
                used: Cell::new(used as usize),
                limit: Cell::new(usize::MAX),
                may_raise: Cell::new(false),
                context: Cell::new(ptr::null_mut()),
                stack_base: Cell::new(0),
                stop: Cell::new(None),
                line: Cell::new(None),
            })));
            ffi::lua_setallocf(state, allocate, shared.as_ptr().cast());
            for open in
                [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math, ffi::luaopen_bit]
            {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            ffi::lua_sethook(state, Some(tick::<C>), ffi::LUA_MASKCOUNT, INSTRUCTIONS_A_TICK);
            // It stays at the bottom of the stack, as the handler of every call.
            ffi::lua_pushcfunction(state, note_error);
            Self { stack: Stack::new(state, shared, 1), context: PhantomData }
        }
    }

    pub fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    pub fn used_memory(&self) -> usize {
        self.stack.shared().used.get()
    }

    pub fn set_memory_limit(&mut self, bytes: usize) {
        // Past this LuaJIT has limits of its own, and raises errors about them.
        self.stack.shared().limit.set(bytes.min(1 << 30));
    }

    /// Pushes a table of the native functions, by name.
    pub fn push_natives(&mut self) -> Result<(), Fault> {
        let table = self.stack.push_table(0, C::NATIVES.len())?;
        for (index, (name, _)) in C::NATIVES.iter().enumerate() {
            self.stack.push_number(index as f64);
            // SAFETY: the one upvalue has just been pushed.
            unsafe { ffi::lua_pushcclosure(self.stack.state, call_native::<C>, 1) };
            self.stack.set_field(table, name);
        }
        Ok(())
    }

    /// Pops the table that is to be the globals of all code that is compiled from now on.
    pub fn set_globals(&mut self) {
        self.stack.expect_table(self.stack.top());
        // SAFETY: a table is on top.
        unsafe { ffi::lua_replace(self.stack.state, ffi::LUA_GLOBALSINDEX) };
    }

    /// Calls the function at `function` with all that is above it, and leaves its first result there.
    pub fn call(&mut self, function: Slot, context: &mut C) -> Result<(), Failure> {
        let (state, shared) = (self.stack.state, self.stack.shared());
        let arguments = self.stack.count_above(function);
        shared.context.set(ptr::from_mut(context).cast());
        shared.stack_base.set(stack_position());
        shared.may_raise.set(true);
        // SAFETY: the function and its arguments are on the stack, the handler is below them, and errors end here.
        let status = unsafe { ffi::lua_pcall(state, arguments, 1, 1) };
        shared.may_raise.set(false);
        let (stop, line) = (shared.stop.take(), shared.line.take());
        if stop.is_some() {
            // SAFETY: the state is alive.
            unsafe { ffi::lua_sethook(state, Some(tick::<C>), ffi::LUA_MASKCOUNT, INSTRUCTIONS_A_TICK) };
        }
        let raised =
            (status != 0).then_some(if status == ffi::LUA_ERRMEM { Cause::OutOfMemory } else { Cause::Raised });
        stop.or(raised).map_or(Ok(()), |cause| Err(Failure { cause, line }))
    }

    /// Empties the stack. Garbage counts against the limit, so it is collected if there may be much.
    pub fn tidy(&mut self) {
        self.stack.clear();
        if self.used_memory() > self.stack.memory_limit() / 2 {
            self.collect_garbage();
        }
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: nothing has a finalizer, so nothing runs or raises.
        unsafe { ffi::lua_gc(self.stack.state, ffi::LUA_GCCOLLECT, 0) };
    }
}

impl<C> Drop for Lua<C> {
    fn drop(&mut self) {
        let (allocate_in, arena) = self.stack.shared().allocator;
        // SAFETY: LuaJIT frees its arena only if it sees its own allocator. After that nothing refers to `Shared`.
        unsafe {
            ffi::lua_setallocf(self.stack.state, allocate_in, arena);
            ffi::lua_close(self.stack.state);
            drop(Box::from_raw(self.stack.shared.as_ptr()));
        }
    }
}

fn stack_position() -> usize {
    let marker = 0_u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// # Safety
/// `state` is a thread of a living [`Lua`].
unsafe fn shared_of<'a>(state: *mut lua_State) -> &'a Shared {
    let mut shared = ptr::null_mut();
    // SAFETY: `Lua::new` made `Shared` the allocator's argument.
    unsafe {
        ffi::lua_getallocf(state, &mut shared);
        &*shared.cast()
    }
}

/// # Safety
/// Only LuaJIT calls this and the other callbacks below, for a living [`Lua`].
unsafe extern "C" fn allocate(shared: *mut c_void, block: *mut c_void, old: usize, new: usize) -> *mut c_void {
    // SAFETY: this is the argument that `Lua::new` gave.
    let shared = unsafe { &*shared.cast::<Shared>() };
    let used = (shared.used.get() - old).saturating_add(new);
    if new > old && shared.may_raise.get() && (used > shared.limit.get() || shared.stop.get().is_some()) {
        return ptr::null_mut();
    }
    // SAFETY: the request goes on unchanged to the allocator that it was meant for.
    let block = unsafe { shared.allocator.0(shared.allocator.1, block, old, new) };
    if new == 0 || !block.is_null() {
        shared.used.set(used);
    }
    block
}

unsafe extern "C-unwind" fn call_native<C: Context>(state: *mut lua_State) -> c_int {
    // SAFETY: Lua runs only within `Lua::call`, which lends the context. Callbacks do not nest to share it.
    let (shared, context, index) = unsafe {
        let shared = shared_of(state);
        (shared, &mut *shared.context.get().cast::<C>(), ffi::lua_tonumber(state, ffi::lua_upvalueindex(1)))
    };
    let ((name, native), mut stack) = (C::NATIVES[index as usize], Stack::new(state, shared.into(), 0));
    shared.may_raise.set(false);
    let outcome = native(&mut stack, context);
    let count = stack.push_outcome(name, outcome);
    shared.may_raise.set(true);
    count
}

unsafe extern "C-unwind" {
    /// A hook that raises an error from C: it asks for memory that it will not get. Only LuaJIT calls it, and C's
    /// calling conventions let it be given an argument too many and have its result ignored.
    #[link_name = "lua_newthread"]
    fn fail_to_allocate(state: *mut lua_State, activation: *mut lua_Debug);
}

unsafe extern "C-unwind" fn tick<C: Context>(state: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: as in `call_native`. Reading frames and setting the hook raise nothing.
    unsafe {
        let shared = shared_of(state);
        let cause = if shared.stack_base.get().abs_diff(stack_position()) > SCRIPT_STACK {
            Cause::TooDeep
        } else if (*shared.context.get().cast::<C>()).tick() {
            return;
        } else {
            Cause::Stopped
        };
        shared.stop.set(Some(cause));
        shared.line.set(user_line(state));
        // Every instruction of every coroutine fails from now on, so there is no use in catching the error.
        ffi::lua_sethook(state, Some(fail_to_allocate), ffi::LUA_MASKCOUNT, 1);
    }
}

unsafe extern "C-unwind" fn note_error(state: *mut lua_State) -> c_int {
    // SAFETY: Lua calls this with a living state, and with the error, which stays as the result.
    unsafe { shared_of(state).line.set(user_line(state)) };
    1
}

/// The line of the innermost frame whose code was compiled under a file's name, as only users' code is.
///
/// # Safety
/// `state` is a thread of a living [`Lua`].
unsafe fn user_line(state: *mut lua_State) -> Option<c_int> {
    // SAFETY: zeroes are a valid `lua_Debug`, and `lua_getinfo` fills in the fields that are read.
    unsafe {
        let mut frame: lua_Debug = std::mem::zeroed();
        for level in 0..16 {
            if ffi::lua_getstack(state, level, &mut frame) == 0 {
                break;
            }
            ffi::lua_getinfo(state, c"Sl".as_ptr(), &mut frame);
            if CStr::from_ptr(frame.source).to_bytes().starts_with(b"@") {
                return Some(frame.currentline);
            }
        }
        None
    }
}
