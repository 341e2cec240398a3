//! Every change to Lua 5.1.5's source. Most only call a function in `c/`, where the reasoning is.

use Edit::{After, Before, Replace};

pub struct Patch {
    pub file: &'static str,
    /// Text that occurs exactly once in the file.
    pub anchor: &'static str,
    pub edit: Edit,
}

#[derive(Clone, Copy)]
pub enum Edit {
    Before(&'static str),
    After(&'static str),
    Replace(&'static str),
}

const fn patch(file: &'static str, anchor: &'static str, edit: Edit) -> Patch {
    Patch { file, anchor, edit }
}

#[rustfmt::skip]
pub const PATCHES: &[Patch] = &[
    patch("lstate.h", "lua_Alloc frealloc;", Before("struct Picket picket;")),
    patch("lstate.c", "g->frealloc = f;", Before("g->picket = PICKET_AT_START;")),

    // ---- Memory faults ----

    // Bytecode is not verified, so all input is parsed as source.
    patch("ldo.c", "(c == LUA_SIGNATURE[0]) ? luaU_undump : luaY_parser", Replace("luaY_parser")),
    // The parser holds objects that the collector cannot see (CVE-2025-49844), so the two never run together.
    patch("ldo.c", "status = luaD_pcall(L, f_parser,", Before("luaC_checkGC(L); G(L)->picket.parsers++;")),
    patch("ldo.c", "luaZ_freebuffer(L, &p.buff);", Before("G(L)->picket.parsers--;")),
    patch("lgc.c", "void luaC_step (lua_State *L) {", After("if (G(L)->picket.parsers > 0) return;")),
    patch("lgc.c", "void luaC_fullgc (lua_State *L) {", After("if (G(L)->picket.parsers > 0) return;")),
    patch("lapi.c", "while (g->GCthreshold <= g->totalbytes", After("&& g->picket.parsers == 0")),
    // The level of a long bracket overflows an int (CVE-2025-46819).
    patch("llex.c", "count++;", After(r#"if (count > MAX_INT / 4) luaX_lexerror(ls, "lexical element too long", 0);"#)),
    // Pattern matching recurses without a bound.
    patch("lstrlib.c", "match (MatchState *ms, const char *s, const char *p) {", Replace("match_here (MatchState *ms, const char *s, const char *p) {")),
    patch("lstrlib.c", "int level;  /* total", Before("int depth;")),
    patch("lstrlib.c", "const char *s1=s+init;", After("ms.depth = 0;")),
    patch("lstrlib.c", "const char *src;", After("ms.depth = 0;")),
    patch("lstrlib.c", "ms.src_init = src;", After("ms.depth = 0;")),
    // Calls through C nest 200 deep, each perhaps with one of these buffers, and must fit a thread's 2 MB of stack.
    patch("luaconf.h", "LUAL_BUFFERSIZE\t\tBUFSIZ", Replace("LUAL_BUFFERSIZE 2048")),
    // A push for which the caller has made no room is a bug, and must not write past the stack.
    patch("lapi.c", "api_check(L, L->top < L->ci->top);", After("if (L->top >= L->stack_last + EXTRA_STACK) abort();")),
    // `pcall` and `xpcall` push their status after results that may fill their frame, which the checks of a debug build
    // forbid. The stack has the room, since the results have moved down over the function.
    patch("lapi.c", "adjustresults(L, nresults);\n  lua_unlock(L);\n  return status;", Before("if (L->top >= L->ci->top && nresults == LUA_MULTRET) L->ci->top = L->top + 1;")),
    // This text is needed where no error may be raised, so it must never have to be allocated.
    patch("lstate.c", "luaX_init(L);", After(r#"luaS_fix(luaS_newliteral(L, "error in error handling"));"#)),

    // ---- The memory limit: c/memory.c ----

    patch("lmem.c", "block = (*g->frealloc)", Before("if (nsize > osize) require_room(L, nsize - osize);")),
    patch("ltable.c", "if (nasize > oldasize)", Before("require_room_to_resize(L, nasize - oldasize, nhsize);")),
    patch("lgc.c", "luaS_resize(L, g->strt.size/2);", Replace("shrink_string_table(L);")),
    patch("lgc.c", "(g->GCthreshold = (g->estimate/100) * g->gcpause)", Replace("schedule_collection(g, g->estimate)")),
    patch("lgc.c", "g->gcdept += g->totalbytes - g->GCthreshold;", Replace("
        if (g->totalbytes >= g->picket.collect_all_at) { luaC_fullgc(L); return; }
        /* A step does work in proportion to what was allocated, so that it keeps up with large strings too. */
        lim += 2 * (g->totalbytes - g->GCthreshold);")),
    patch("lapi.c", "savestack(L, c.func), func);", After("if (status == LUA_ERRMEM) luaC_checkGC(L);")),
    patch("lapi.c", "setsvalue2s(L, L->top, luaS_newlstr(L, s, len));", Before("collect_before(L, len);")),
    patch("lapi.c", "u = luaS_newudata(L, size,", Before("collect_before(L, size);")),
    // The result is built in a buffer and then copied.
    patch("lvm.c", "buffer = luaZ_openspace(", Before("collect_before(L, 2 * tl); top = L->base + last + 1;")),
    // One script must not stop or tune the collector for all the others.
    patch("lbaselib.c", "lua_gc(L, optsnum[o], ex)", Replace("collect_for_script(L, optsnum[o], ex)")),
    patch("lstrlib.c", "int n = luaL_checkint(L, 2);", After("return push_repeated(L, s, l, n);")),

    // ---- Stopping a script: c/host.c. Whatever can go on for long takes steps. ----

    patch("lvm.c", "#define dojump(L,pc,i)\t{", After("L->savedpc = (pc); take_step(L);")),
    patch("ldo.c", "funcr = savestack(L, func);\n  cl =", Before("take_step(L);")),
    patch("ltablib.c", "lua_rawgeti(L, 1, i-1);", Before("take_step(L);")),
    patch("ltablib.c", "lua_rawgeti(L, 1, pos+1);", Before("take_step(L);")),
    patch("ltablib.c", "static int sort_comp (lua_State *L, int a, int b) {", After("take_step(L);")),
    // That leaves no use for hooks, which cost a test at every instruction.
    patch("lvm.c", "(L->hookmask & (LUA_MASKLINE | LUA_MASKCOUNT)) &&", Before("0 &&")),

    // ---- Read-only tables: c/host.c ----

    patch("lobject.h", "lu_byte lsizenode;", Before("lu_byte is_frozen;")),
    patch("ltable.c", "t->metatable = NULL;", After("t->is_frozen = 0;")),
    patch("lvm.c", "TValue *oldval = luaH_set(L, h, key);", Before("require_writable(L, h);")),
    patch("lapi.c", "setobj2t(L, luaH_set(L, hvalue(t),", Before("require_writable(L, hvalue(t));")),
    patch("lapi.c", "setobj2t(L, luaH_setnum(L, hvalue(o),", Before("require_writable(L, hvalue(o));")),
    patch("lapi.c", "hvalue(obj)->metatable = mt;", Before("require_writable(L, hvalue(obj));")),

    // ---- Where Redis's Lua is not plain 5.1: c/strings.c and c/redis.c ----

    patch("lobject.h", "unsigned int hash;", After("unsigned int key_hash;")),
    patch("lstring.c", "ts->tsv.hash = h;", After("ts->tsv.key_hash = l <= SHORT_STRING ? h : 0;")),
    patch("lstring.c", "for (l1=l; l1>=step; l1-=step)", Replace("h = interning_hash(str, l); if (0)")),
    patch("ltable.c", "(str)->tsv.hash", Replace("((str)->tsv.key_hash ? (str)->tsv.key_hash : compute_key_hash(str))")),
    // A long string may hold `[[`.
    patch("luaconf.h", "#define LUA_COMPAT_LSTR", Before("//")),
    patch("lbaselib.c", "lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);", After("if (status != 0) unwrap_error_reply(L);")),
    patch("lmathlib.c", "(lua_Number)(rand()%RAND_MAX) / (lua_Number)RAND_MAX", Replace("next_random(L)")),
    patch("lmathlib.c", "srand(", Replace("seed_random(L, ")),

    // ---- goto: c/goto.c ----

    patch("llex.h", "TString *source;", Before("struct Scope *scope;")),
    patch("llex.c", "ls->source = source;", After("ls->scope = NULL;")),
    patch("lparser.c", "static void chunk (LexState *ls) {", Replace("
        #include \"goto.c\"
        static void chunk (LexState *ls) { Scope scope; open_scope(ls, &scope);")),
    patch("lparser.c", "islast = statement(ls);", Before("if (!goto_or_label(ls))")),
    patch("lparser.c", "ls->fs->freereg = ls->fs->nactvar;  /* free registers */\n  }", After("close_scope(ls);")),
    // After an expression, `::` starts a label and not a method call.
    patch("lparser.c", "case ':': {  /* `:' NAME funcargs */", After("if (ls->current == ':') return;")),

    // ---- The same results, sooner: c/strings.c ----

    patch("lvm.c", "lua_number2str(s, n);", Before("if (!format_integer(s, n))")),
    patch("lobject.c", "*result = lua_str2number(s, &endptr);", Before("if (parse_integer(s, result)) return 1;")),
    patch("lauxlib.c", "while (l--)\n    luaL_addchar(B, *s++);", Replace("add_bytes(B, s, l);")),
];
