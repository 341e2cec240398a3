/*
 * The memory limit, and keeping garbage away from it.
 *
 * Lua 5.1 cannot collect at the moment when an allocation is refused, since its caller may hold objects that the
 * collector cannot see. So garbage is collected early: all at once, as soon as it takes half of the room that live data
 * leaves. The other half is always there for the next allocation. But what was live may have died since, so a long
 * string that does not fit gets a collection of its own, at a point just before where that is safe.
 */

/* A cycle marks the standard libraries however little garbage there is, so it waits for at least this much. */
#define LEAST_GARBAGE (256 * 1024)

static int fits(global_State *g, size_t bytes) {
    return bytes <= g->picket.memory_limit && g->totalbytes <= g->picket.memory_limit - bytes;
}

static void require_room(lua_State *L, size_t bytes) {
    global_State *g = G(L);
    /* A coroutine that is not running has nowhere to jump to. What is allocated for it is small. */
    if (fits(g, bytes) || g->picket.in_host || L->errorJmp == NULL) return;
    /* Whoever catches the error should find the memory of the failed work free. */
    g->GCthreshold = g->picket.collect_all_at = 0;
    luaD_throw(L, LUA_ERRMEM);
}

/* A table whose array part has grown, and whose hash part is then refused, has keys that `next` visits for ever. */
static void require_room_to_resize(lua_State *L, int more_items, int fields) {
    size_t bytes = more_items > 0 ? (size_t)more_items * sizeof(TValue) : 0;
    if (fields > 0) bytes += sizeof(Node) << ceillog2(fields);
    require_room(L, bytes);
}

/* For a caller whose values are all on the stack, which may move. Short strings would have it collect at every step. */
static void collect_before(lua_State *L, size_t bytes) {
    if (bytes > G(L)->picket.memory_limit / 64 && !fits(G(L), bytes)) luaC_fullgc(L);
}

/* It allocates in order to free, so it is not refused. */
static void shrink_string_table(lua_State *L) {
    global_State *g = G(L);
    int was_in_host = g->picket.in_host;
    g->picket.in_host = 1;
    luaS_resize(L, g->strt.size / 2);
    g->picket.in_host = was_in_host;
}

static size_t smaller(size_t one, size_t other) {
    return one < other ? one : other;
}

static size_t larger(size_t one, size_t other) {
    return one > other ? one : other;
}

/* At the end of a cycle. */
static void schedule_collection(global_State *g, size_t live) {
    size_t limit = g->picket.memory_limit;
    /* The collector's estimate can wrap below zero. */
    live = smaller(live, g->totalbytes);
    size_t room = limit - smaller(live, limit);
    /* A script whose live data all but fills the limit fails, rather than collecting at every step. */
    g->picket.collect_all_at = live + larger(room / 2, limit / 64);
    g->GCthreshold = smaller(live + larger(live, LEAST_GARBAGE), g->picket.collect_all_at);
}

/* What `collectgarbage` does. The options that would outlast the script only answer as Lua's defaults do. */
static int collect_for_script(lua_State *L, int option, int argument) {
    switch (option) {
        case LUA_GCSTOP:
        case LUA_GCRESTART: return 0;
        case LUA_GCSETPAUSE: return LUAI_GCPAUSE;
        case LUA_GCSETSTEPMUL: return LUAI_GCMUL;
        default: return lua_gc(L, option, argument);
    }
}

size_t picket_used_memory(lua_State *L) {
    return G(L)->totalbytes;
}

void picket_set_memory_limit(lua_State *L, size_t bytes) {
    G(L)->picket.memory_limit = bytes;
    schedule_collection(G(L), 0);
}

/* Whether so many more bytes fit, if need be after a collection. For Rust, whose values are all on the stack. */
int picket_make_room(lua_State *L, size_t bytes) {
    if (fits(G(L), bytes)) return 1;
    luaC_fullgc(L);
    return fits(G(L), bytes);
}

/* Between scripts. A cycle only halves the string table and the buffer for concatenation, however empty they are. */
void picket_release_memory(lua_State *L) {
    global_State *g = G(L);
    luaC_fullgc(L);
    luaZ_resizebuffer(L, &g->buff, LUA_MINBUFFER);
    while (g->strt.size > 2 * MINSTRTABSIZE && g->strt.nuse < (lu_int32)g->strt.size / 4) shrink_string_table(L);
    g->estimate = g->totalbytes;
    schedule_collection(g, g->estimate);
}
