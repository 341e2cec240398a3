/* Strings: their hashes, a bound on pattern matching, and quick paths for common work. */

/*
 * A key's hash decides its place in a table, and so the order of `pairs` and `cjson.encode`. It must be the one that
 * Redis uses: Lua 5.1's, but over every byte, where Lua skips some in strings of 32 bytes or more.
 */
static unsigned key_hash(const char *bytes, size_t length) {
    unsigned hash = (unsigned)length;
    while (length > 0) hash ^= hash * 32 + hash / 4 + (unsigned char)bytes[--length];
    return hash;
}

/* That hash is slow, and few long strings ever become keys. So they get it only then, and are interned by another. */
static __attribute__((noinline)) unsigned compute_key_hash(TString *string) {
    return string->tsv.key_hash = key_hash(getstr(string), string->tsv.len);
}

static uint64_t mix_word(uint64_t hash, const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

static unsigned interning_hash(const char *bytes, size_t length) {
    if (length <= SHORT_STRING) return key_hash(bytes, length);
    /* Two chains, which the processor works on side by side. The last 16 bytes may overlap the ones before. */
    uint64_t even = length, odd = 1;
    const char *last = bytes + length - 16;
    for (; bytes < last; bytes += 16) {
        even = mix_word(even, bytes);
        odd = mix_word(odd, bytes + 8);
    }
    even = mix_word(even, last);
    odd = mix_word(odd, last + 8);
    return (unsigned)mix_word(even * 3, (const char *)&odd);
}

/* Each capture and each repeated or optional item of a pattern takes a level, of about 100 bytes of stack. */
#define MAX_MATCH_DEPTH 2000

static const char *match(MatchState *state, const char *subject, const char *pattern) {
    lua_State *L = state->L;
    take_step(L);
    if (++state->depth > MAX_MATCH_DEPTH) luaL_error(L, "pattern too complex");
    const char *end = match_here(state, subject, pattern);
    state->depth--;
    return end;
}

/* `string.rep` asks for all of its memory at once, so a result that is too long fails before any work is done. */
static int push_repeated(lua_State *L, const char *bytes, size_t length, int count) {
    if (count <= 0 || length == 0) {
        lua_pushliteral(L, "");
        return 1;
    }
    if (length > SIZE_MAX / 2 / (size_t)count) luaD_throw(L, LUA_ERRMEM);
    size_t total = length * (size_t)count;
    char *scratch = lua_newuserdata(L, total);
    memcpy(scratch, bytes, length);
    for (size_t filled = length; filled < total; filled *= 2) {
        memcpy(scratch + filled, scratch, smaller(filled, total - filled));
    }
    lua_pushlstring(L, scratch, total);
    return 1;
}

static void add_bytes(luaL_Buffer *buffer, const char *bytes, size_t length) {
    while (length > 0) {
        if (bufffree(buffer) == 0) luaL_prepbuffer(buffer);
        size_t piece = smaller(length, bufffree(buffer));
        memcpy(buffer->p, bytes, piece);
        luaL_addsize(buffer, piece);
        bytes += piece;
        length -= piece;
    }
}

/* Writes what `%.14g` would, if that is only digits and a sign. Says whether it did. */
static int format_integer(char *out, lua_Number number) {
    if (!(fabs(number) < 1e14) || number != (lua_Number)(int64_t)number) return 0;
    if (signbit(number)) *out++ = '-';
    char digits[14];
    int count = 0;
    uint64_t rest = (uint64_t)fabs(number);
    do {
        digits[count++] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    while (count > 0) *out++ = digits[--count];
    *out = '\0';
    return 1;
}

/* Reads what strtod would, if the text is only digits, and few enough to be exact. Says whether it did. */
static int parse_integer(const char *text, lua_Number *number) {
    int64_t value = 0;
    int count = 0;
    for (; count < 15 && text[count] >= '0' && text[count] <= '9'; count++) value = value * 10 + (text[count] - '0');
    if (count == 0 || text[count] != '\0') return 0;
    *number = (lua_Number)value;
    return 1;
}
