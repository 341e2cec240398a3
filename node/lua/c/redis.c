/* Where the standard library behaves differently in Redis. */

/* `pcall` gives the text of a failed command, and not its table. After any other table it gives that field too. */
static void unwrap_error_reply(lua_State *L) {
    if (!lua_istable(L, -1)) return;
    lua_getfield(L, -1, "err");
    if (lua_isstring(L, -1)) lua_remove(L, -2);
}

/* `math.random` is POSIX's lrand48 on every platform, and goes on from one script to the next. */
static lua_Number next_random(lua_State *L) {
    uint64_t *state = &G(L)->picket.random;
    *state = (*state * 0x5DEECE66D + 11) & 0xFFFFFFFFFFFF;
    return (lua_Number)((*state >> 17) % INT32_MAX) / INT32_MAX;
}

static void seed_random(lua_State *L, int seed) {
    G(L)->picket.random = (uint64_t)(uint32_t)seed << 16 | 0x330E;
}
