//! Lua 5.1.5, which Redis runs, with its known memory faults closed, and with read-only tables, a memory limit and a
//! way to stop a script. `build/patches.rs` lists the changes. The functions below are described in `c/`.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

pub use mlua_sys::*;

/// Runs the native function with this index. Returns the number of its results, or one of the `RAISE` codes.
pub type Call = unsafe extern "C" fn(state: *mut lua_State, index: c_int) -> c_int;
/// Says whether the script may go on.
pub type Tick = unsafe extern "C" fn(state: *mut lua_State) -> c_int;

/// Raises the value on top of the stack.
pub const RAISE_VALUE: c_int = -1;
/// Raises the string on top of the stack, after the caller's position.
pub const RAISE_WITH_POSITION: c_int = -2;
/// Less the number of an argument: raises the string as a complaint about that.
pub const RAISE_ABOUT_ARGUMENT: c_int = -3;

unsafe extern "C-unwind" {
    pub fn picket_open(host: *mut c_void, allocate: lua_Alloc, call: Call, tick: Tick) -> *mut lua_State;
    pub fn picket_host(state: *mut lua_State) -> *mut c_void;
    pub fn picket_bind(state: *mut lua_State) -> c_int;
    pub fn picket_call(state: *mut lua_State, arguments: c_int, handler: c_int) -> c_int;
    pub fn picket_compile(state: *mut lua_State, source: *const c_char, length: usize, name: *const c_char) -> c_int;
    pub fn picket_freeze(state: *mut lua_State, table: c_int);
    pub fn picket_used_memory(state: *mut lua_State) -> usize;
    pub fn picket_set_memory_limit(state: *mut lua_State, bytes: usize);
    pub fn picket_release_memory(state: *mut lua_State);
    pub fn picket_make_room(state: *mut lua_State, bytes: usize) -> c_int;

    /// From the C library. Lua reads numbers with it.
    pub fn strtod(text: *const c_char, end: *mut *mut c_char) -> f64;
}
