/* What the patches add to Lua's own files. */

/* Runs a native function. Returns the number of its results, or one of the RAISE codes. */
typedef int (*picket_Call)(lua_State *L, int index);
/* Says whether the script may go on. */
typedef int (*picket_Tick)(lua_State *L);

/* A part of Lua's global state. */
struct Picket {
    picket_Call call;
    picket_Tick tick;
    /* Until the next tick. All coroutines share them, or a script could hide in many short ones. */
    int steps_left;
    int is_stopped;
    /* Rust is running, and not Lua. Nothing may be refused, since the error would jump over Rust's frames. */
    int in_host;
    /* Those that are at work. `load` can nest them. */
    int parsers;
    size_t memory_limit;
    size_t collect_all_at;
    uint64_t random;
};

#define PICKET_AT_START \
    ((struct Picket){.in_host = 1, .memory_limit = SIZE_MAX, .collect_all_at = SIZE_MAX, .random = 0x1234ABCD330E})

struct global_State;
union TString;

/* host.c */
static void tick(lua_State *L);
#define take_step(L) do { if (__builtin_expect(--G(L)->picket.steps_left < 0, 0)) tick(L); } while (0)
#define require_writable(L, table) do { \
        if ((table)->is_frozen && !G(L)->picket.in_host) luaG_runerror(L, "Attempt to modify a readonly table"); \
    } while (0)

/* memory.c */
static void require_room(lua_State *L, size_t bytes);
static void require_room_to_resize(lua_State *L, int more_items, int fields);
static void collect_before(lua_State *L, size_t bytes);
static void shrink_string_table(lua_State *L);
static void schedule_collection(struct global_State *g, size_t live);
static int collect_for_script(lua_State *L, int option, int argument);

/* redis.c */
static void unwrap_error_reply(lua_State *L);
static lua_Number next_random(lua_State *L);
static void seed_random(lua_State *L, int seed);

/* strings.c */
#define SHORT_STRING 32
static unsigned interning_hash(const char *bytes, size_t length);
static unsigned compute_key_hash(union TString *string);
static int format_integer(char *out, lua_Number number);
static int parse_integer(const char *text, lua_Number *number);
static void add_bytes(luaL_Buffer *buffer, const char *bytes, size_t length);
static int push_repeated(lua_State *L, const char *bytes, size_t length, int count);
