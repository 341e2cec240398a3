/*
 * The border between Lua and Rust. Lua raises an error with longjmp, which must never cross a Rust frame. So Rust's
 * callbacks return what they want raised, and it is raised here.
 */

/* A step is a jump, a call, or one round of a library function's loop. */
#define STEPS_A_TICK 64

/* What a native function returns in place of a count. The error's value is on top of the stack. */
#define RAISE_VALUE (-1)
#define RAISE_WITH_POSITION (-2)
/* Less the number of the argument. */
#define RAISE_ABOUT_ARGUMENT (-3)

static __attribute__((noinline)) void tick(lua_State *L) {
    struct Picket *picket = &G(L)->picket;
    if (picket->in_host || (!picket->is_stopped && picket->tick(L))) {
        picket->steps_left = STEPS_A_TICK;
        return;
    }
    /* Every further step comes here too, so there is no use in catching this. Its kind skips error handlers. */
    picket->is_stopped = 1;
    picket->steps_left = 0;
    luaD_throw(L, LUA_ERRMEM);
}

static int call_native(lua_State *L) {
    struct Picket *picket = &G(L)->picket;
    picket->in_host = 1;
    int outcome = picket->call(L, (int)nvalue(&curr_func(L)->c.upvalue[0]));
    picket->in_host = 0;
    if (outcome >= 0) return outcome;
    if (outcome == RAISE_VALUE) return lua_error(L);
    if (outcome == RAISE_WITH_POSITION) return luaL_error(L, "%s", lua_tostring(L, -1));
    return luaL_argerror(L, RAISE_ABOUT_ARGUMENT - outcome, lua_tostring(L, -1));
}

/* In Lua, `bind(index, state)` makes the function that calls the native with that index. */
int picket_bind(lua_State *L) {
    luaL_checktype(L, 1, LUA_TNUMBER);
    lua_settop(L, 2);
    lua_pushcclosure(L, call_native, 2);
    return 1;
}

/* Makes a table read-only for Lua code. */
void picket_freeze(lua_State *L, int table) {
    hvalue(index2adr(L, table))->is_frozen = 1;
}

lua_State *picket_open(void *host, lua_Alloc allocate, picket_Call call, picket_Tick tick) {
    lua_State *L = lua_newstate(allocate, host);
    G(L)->picket.call = call;
    G(L)->picket.tick = tick;
    return L;
}

void *picket_host(lua_State *L) {
    return G(L)->ud;
}

/* As lua_pcall, for one result. */
int picket_call(lua_State *L, int arguments, int handler) {
    struct Picket *picket = &G(L)->picket;
    picket->in_host = 0;
    int status = lua_pcall(L, arguments, 1, handler);
    picket->in_host = 1;
    picket->is_stopped = 0;
    return status;
}

/* As luaL_loadbuffer, within the memory limit. */
int picket_compile(lua_State *L, const char *source, size_t length, const char *name) {
    G(L)->picket.in_host = 0;
    int status = luaL_loadbuffer(L, source, length, name);
    G(L)->picket.in_host = 1;
    return status;
}
