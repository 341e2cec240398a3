//! Lua's stack, through which values pass between Rust and a script. Nothing here raises an error or runs Lua code.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::ptr::{self, NonNull};

use picket_lua_sys::{self as ffi, lua_State};
use picket_protocol::resp::Double;

use super::fault::{CompileError, Fault};
use super::{Shared, SourceLine, StackIndex, place_of, stack_position, to_signed};

/// How much of the thread's stack a script and the native function that it has called may take together.
const NATIVE_STACK: usize = 1024 * 1024;

/// A value that is safe from the garbage collector until it is released.
#[derive(Clone, Copy)]
pub struct Kept(c_int);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table,
    Function,
    /// `cjson.null`, the only userdata that there is.
    Null,
    Thread,
}

pub struct Stack {
    pub(super) state: *mut lua_State,
    pub(super) shared: NonNull<Shared>,
    /// The slots up to this one are not to be popped.
    floor: StackIndex,
}

impl Stack {
    pub(super) fn new(state: *mut lua_State, shared: NonNull<Shared>, floor: StackIndex) -> Self {
        Self { state, shared, floor }
    }

    pub(super) fn shared(&self) -> &Shared {
        // SAFETY: it lives as long as the interpreter, and a stack does not outlive that.
        unsafe { self.shared.as_ref() }
    }

    pub fn memory_limit(&self) -> usize {
        self.shared().limit.get()
    }

    /// Whether the interpreter could take so many more bytes. Garbage that is in the way is collected.
    #[inline]
    pub fn check_room(&self, bytes: usize) -> Result<(), Fault> {
        // SAFETY: the collector leaves what is on the stack where it is, and runs no Lua code.
        let has_room = unsafe { ffi::picket_make_room(self.state, bytes) } != 0;
        if has_room { Ok(()) } else { Err(Fault::OUT_OF_MEMORY) }
    }

    /// Must come before each step of a recursion. It allows eight pushes.
    pub fn check_depth(&self) -> Result<(), Fault> {
        let has_room = self.shared().stack_base.get().abs_diff(stack_position()) < NATIVE_STACK
            // SAFETY: it answers zero where it cannot grow the stack.
            && unsafe { ffi::lua_checkstack(self.state, 12) } != 0;
        if has_room { Ok(()) } else { Err(Fault::TOO_DEEP) }
    }

    /// Allows so many pushes, for a loop that leaves as many results as Lua can take. `problem` is Redis's complaint.
    pub fn reserve(&self, slots: c_int, problem: &str) -> Result<(), Fault> {
        // SAFETY: it answers zero where it cannot grow the stack.
        let has_room = unsafe { ffi::lua_checkstack(self.state, slots) } != 0;
        if has_room { Ok(()) } else { Err(format!("stack overflow ({problem})").into()) }
    }

    /// Where a function on the call stack is. Level 0 is the running native function, and 1 is its caller.
    pub fn place(&self, level: c_int) -> Option<SourceLine> {
        // SAFETY: the state is alive.
        unsafe { place_of(self.state, level) }
    }

    pub fn top(&self) -> StackIndex {
        // SAFETY: the state is alive, as it is for every call below.
        unsafe { ffi::lua_gettop(self.state) as StackIndex }
    }

    /// Pops all that is above `top`.
    pub fn truncate(&mut self, top: StackIndex) {
        assert!((self.floor..=self.top()).contains(&top), "only what was pushed is popped");
        // SAFETY: the stack only shrinks.
        unsafe { ffi::lua_settop(self.state, top as c_int) };
    }

    pub fn pop(&mut self) {
        self.truncate(self.top() - 1);
    }

    pub fn clear(&mut self) {
        self.truncate(self.floor);
    }

    /// Moves the value on top to `slot`, and those from there on up by one.
    pub fn insert(&mut self, slot: StackIndex) {
        assert!((self.floor + 1..=self.top()).contains(&slot), "the slot was pushed");
        // SAFETY: there is a value on top, and the slot is within the stack.
        unsafe { ffi::lua_insert(self.state, index(slot)) };
    }

    /// Nil for a slot above the top.
    #[inline]
    pub fn get(&self, slot: StackIndex) -> Value<'_> {
        let state = self.state;
        let index = index(slot);
        // SAFETY: any positive index may be read. A string lives while it is on the stack, which the borrow ensures.
        unsafe {
            match ffi::lua_type(state, index) {
                ffi::LUA_TNONE | ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(state, index) != 0),
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(state, index)),
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let bytes = ffi::lua_tolstring(state, index, &mut len);
                    Value::String(std::slice::from_raw_parts(bytes.cast(), len))
                }
                ffi::LUA_TTABLE => Value::Table,
                ffi::LUA_TFUNCTION => Value::Function,
                ffi::LUA_TTHREAD => Value::Thread,
                _ => Value::Null,
            }
        }
    }

    /// A string, or a number as Lua prints it.
    pub fn text(&self, slot: StackIndex) -> Option<Cow<'_, [u8]>> {
        match self.get(slot) {
            Value::String(bytes) => Some(bytes.into()),
            Value::Number(number) => Some(Double::rounded(number, 14).as_bytes().to_vec().into()),
            _ => None,
        }
    }

    /// A number, or a string that spells one.
    pub fn number(&self, slot: StackIndex) -> Option<f64> {
        // SAFETY: any positive index may be read.
        unsafe { (ffi::lua_isnumber(self.state, index(slot)) != 0).then(|| ffi::lua_tonumber(self.state, index(slot))) }
    }

    pub fn text_argument(&self, slot: StackIndex) -> Result<Cow<'_, [u8]>, Fault> {
        self.text(slot).ok_or_else(|| self.mismatch(slot, "string"))
    }

    pub fn number_argument(&self, slot: StackIndex) -> Result<f64, Fault> {
        self.number(slot).ok_or_else(|| self.mismatch(slot, "number"))
    }

    pub fn integer_argument(&self, slot: StackIndex) -> Result<i64, Fault> {
        self.number_argument(slot).map(to_signed)
    }

    pub fn integer_argument_or(&self, slot: StackIndex, default: i64) -> Result<i64, Fault> {
        if self.get(slot) == Value::Nil { Ok(default) } else { self.integer_argument(slot) }
    }

    pub fn type_name(&self, slot: StackIndex) -> &'static str {
        // SAFETY: any positive index may be read, and the names are static.
        unsafe { CStr::from_ptr(ffi::luaL_typename(self.state, index(slot))) }.to_str().unwrap_or_default()
    }

    fn mismatch(&self, slot: StackIndex, expected: &str) -> Fault {
        Fault::argument(slot, format!("{expected} expected, got {}", self.type_name(slot)))
    }

    pub fn push_nil(&mut self) {
        // SAFETY: a push, here and below, has room and so raises nothing: a native function starts with 20 spare
        // slots, and `check_depth` or `reserve` comes before it uses more.
        // The allocator refuses nothing while Rust runs.
        unsafe { ffi::lua_pushnil(self.state) }
    }

    pub fn push_boolean(&mut self, value: bool) {
        // SAFETY: a push.
        unsafe { ffi::lua_pushboolean(self.state, value.into()) }
    }

    pub fn push_number(&mut self, number: f64) {
        // SAFETY: a push.
        unsafe { ffi::lua_pushnumber(self.state, number) }
    }

    pub fn push_null(&mut self) {
        // SAFETY: a push.
        unsafe { ffi::lua_pushlightuserdata(self.state, ptr::null_mut()) }
    }

    #[inline]
    pub fn push_string(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.check_room(bytes.len())?;
        self.push_short_string(bytes);
        Ok(())
    }

    fn push_short_string(&mut self, bytes: &[u8]) {
        // SAFETY: a push, which copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.state, bytes.as_ptr().cast(), bytes.len()) }
    }

    /// With room for so many items and fields. Scripts can tell the sizes by the order of `pairs` and by `#`.
    pub fn push_table(&mut self, items: usize, fields: usize) -> Result<StackIndex, Fault> {
        self.check_room(items.saturating_mul(16).saturating_add(fields.saturating_mul(80)))?;
        // SAFETY: a push. The memory limit keeps the sizes within Lua's own.
        unsafe { ffi::lua_createtable(self.state, items as c_int, fields as c_int) };
        Ok(self.top())
    }

    pub fn push_kept(&mut self, kept: Kept) -> StackIndex {
        // SAFETY: the registry is a table.
        unsafe { ffi::lua_rawgeti_(self.state, ffi::LUA_REGISTRYINDEX, kept.0) };
        self.top()
    }

    pub fn keep(&mut self, slot: StackIndex) -> Kept {
        // SAFETY: the registry takes the copy that is pushed.
        unsafe {
            ffi::lua_pushvalue(self.state, index(slot));
            Kept(ffi::luaL_ref(self.state, ffi::LUA_REGISTRYINDEX))
        }
    }

    pub fn release(&mut self, kept: Kept) {
        // SAFETY: the registry is a table.
        unsafe { ffi::luaL_unref(self.state, ffi::LUA_REGISTRYINDEX, kept.0) }
    }

    /// Pushes the function that Lua 5.1 source stands for, or says what is wrong with it. Bytecode is not source.
    pub fn compile(&mut self, source: &[u8], name: &CStr) -> Result<StackIndex, CompileError> {
        // SAFETY: it catches its own errors, and pushes the function or the message.
        let status = unsafe { ffi::picket_compile(self.state, source.as_ptr().cast(), source.len(), name.as_ptr()) };
        if status == 0 {
            return Ok(self.top());
        }
        let message = String::from_utf8_lossy(&self.text(self.top()).unwrap_or_default()).into_owned();
        self.pop();
        Err(if status == ffi::LUA_ERRMEM { CompileError::OutOfMemory } else { CompileError::Syntax(message) })
    }

    /// Pops the table in which the function is to find its globals.
    pub fn set_environment(&mut self, function: StackIndex) {
        assert!(self.get(function) == Value::Function);
        self.expect_table(self.top());
        // SAFETY: it is a function, and a table is on top.
        unsafe { ffi::lua_setfenv(self.state, index(function)) };
    }

    /// Pushes the state with which the running native function was bound, and says where.
    pub fn push_state(&mut self) -> StackIndex {
        assert!(self.floor == 0, "a native function is running");
        // SAFETY: a push. Every native function has two upvalues.
        unsafe { ffi::lua_pushvalue(self.state, ffi::lua_upvalueindex(2)) };
        self.top()
    }

    /// Makes the table read-only for Lua code.
    pub fn freeze(&mut self, table: StackIndex) {
        // SAFETY: it is a table.
        unsafe { ffi::picket_freeze(self.state, self.expect_table(table)) };
    }

    /// Pushes the table's metatable if it has one, and says where.
    pub fn push_metatable(&mut self, table: StackIndex) -> Option<StackIndex> {
        // SAFETY: a push at most.
        let has_one = unsafe { ffi::lua_getmetatable(self.state, self.expect_table(table)) } != 0;
        has_one.then(|| self.top())
    }

    /// Pops the table's metatable.
    pub fn set_metatable(&mut self, table: StackIndex) {
        assert!(self.top() > table, "a metatable is above the table");
        self.expect_table(self.top());
        // SAFETY: both are tables.
        unsafe { ffi::lua_setmetatable(self.state, self.expect_table(table)) };
    }

    /// What `#` gives.
    pub fn length(&self, table: StackIndex) -> usize {
        // SAFETY: it is a table.
        unsafe { ffi::lua_objlen(self.state, self.expect_table(table)) }
    }

    /// Pushes the item at `position`, and says where.
    pub fn push_item(&mut self, table: StackIndex, position: usize) -> StackIndex {
        // SAFETY: it is a table.
        unsafe { ffi::lua_rawgeti_(self.state, self.expect_table(table), position as c_int) };
        self.top()
    }

    /// Pushes a field's value, and says where.
    pub fn push_field(&mut self, table: StackIndex, name: impl AsRef<[u8]>) -> StackIndex {
        let table = self.expect_table(table);
        self.push_short_string(name.as_ref());
        // SAFETY: it is a table, and the key is on top.
        unsafe { ffi::lua_rawget_(self.state, table) };
        self.top()
    }

    /// Pops a value into the table.
    pub fn set_item(&mut self, table: StackIndex, position: usize) -> Result<(), Fault> {
        assert!(self.top() > table, "a value is above the table");
        // SAFETY: it is a table, and the value is on top.
        unsafe { ffi::lua_rawseti_(self.state, self.expect_table(table), position as c_int) };
        self.check_room(0)
    }

    /// Pops a value into the table.
    pub fn set_field(&mut self, table: StackIndex, name: &'static str) {
        assert!(self.top() > table, "a value is above the table");
        let table = self.expect_table(table);
        self.push_short_string(name.as_bytes());
        // SAFETY: it is a table, and the key goes under the value.
        unsafe {
            ffi::lua_insert(self.state, -2);
            ffi::lua_rawset(self.state, table);
        }
    }

    /// Pops a value, and the key under it, into the table.
    pub fn set_pair(&mut self, table: StackIndex) -> Result<(), Fault> {
        assert!(self.top() > table + 1, "a key and a value are above the table");
        match self.get(self.top() - 1) {
            Value::Nil => return Err(Fault::Bare("table index is nil")),
            Value::Number(number) if number.is_nan() => return Err(Fault::Bare("table index is NaN")),
            // SAFETY: it is a table, and the key is one that a table can have.
            _ => unsafe { ffi::lua_rawset(self.state, self.expect_table(table)) },
        }
        self.check_room(0)
    }

    /// Calls `visit` with the slot of each key, whose value is in the next.
    pub fn for_each_pair<E>(
        &mut self,
        table: StackIndex,
        mut visit: impl FnMut(&mut Self, StackIndex) -> Result<(), E>,
    ) -> Result<(), E> {
        let table = self.expect_table(table);
        let floor = self.floor;
        let key = self.top() + 1;
        let mut outcome = Ok(());
        self.push_nil();
        self.floor = key;
        // SAFETY: it is a table, and the floor keeps it and the last key in place.
        while outcome.is_ok() && unsafe { ffi::lua_next(self.state, table) } != 0 {
            outcome = visit(self, key);
            self.truncate(key);
        }
        self.floor = floor;
        self.truncate(key - 1);
        outcome
    }

    fn expect_table(&self, slot: StackIndex) -> c_int {
        // SAFETY: any positive index may be read.
        assert_eq!(unsafe { ffi::lua_type(self.state, index(slot)) }, ffi::LUA_TTABLE);
        index(slot)
    }

    pub(super) fn count_above(&self, slot: StackIndex) -> c_int {
        assert!((self.floor + 1..=self.top()).contains(&slot), "the slot was pushed");
        (self.top() - slot) as c_int
    }

    /// Leaves only the error's value on the stack.
    #[cold]
    pub fn push_error(&mut self, fault: &Fault) {
        self.clear();
        match fault {
            Fault::Message(text) => self.push_short_string(text),
            Fault::Argument(_, text) => self.push_short_string(text),
            Fault::Bare(text) => self.push_short_string(text.as_bytes()),
            Fault::Reply(text) | Fault::Command(text) => {
                // SAFETY: a push.
                unsafe { ffi::lua_createtable(self.state, 0, 0) };
                let table = self.top();
                self.push_short_string(text.as_bytes());
                self.set_field(table, "err");
                if matches!(fault, Fault::Command(_)) {
                    self.push_boolean(true);
                    self.set_field(table, "ignore_error_stats_update");
                }
            }
        }
    }

    /// The same, and says how C is to raise it.
    #[cold]
    pub(super) fn push_fault(&mut self, fault: Fault) -> c_int {
        self.push_error(&fault);
        match fault {
            Fault::Message(_) => ffi::RAISE_WITH_POSITION,
            Fault::Argument(slot, _) => ffi::RAISE_ABOUT_ARGUMENT - slot as c_int,
            Fault::Bare(_) | Fault::Reply(_) | Fault::Command(_) => ffi::RAISE_VALUE,
        }
    }
}

#[inline]
fn index(slot: StackIndex) -> c_int {
    assert!((1..1 << 30).contains(&slot), "a slot is counted from the bottom");
    slot as c_int
}
