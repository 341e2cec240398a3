/*
 * `goto name` and `::name::`, by the rules of Lua 5.2. Stored libraries and scripts may use them. Neither is valid
 * Lua 5.1 and `goto` remains a name, so code that Redis accepts means the same here.
 *
 * This is part of lparser.c. A goto compiles to a CLOSE and a JMP, and both are completed when the block that holds the
 * label ends.
 */

/* A goto or a label. It is a userdata, which the collector frees once the parser is done. */
typedef struct Mark {
    struct Mark *earlier;
    TString *name;
    int pc;
    /* How many local variables are in scope. */
    int locals;
} Mark;

/* A block that is being parsed. */
typedef struct Scope {
    struct Scope *outer;
    FuncState *function;
    Mark *labels;
    /* Its own, and those that found no label in the blocks within it. */
    Mark *gotos;
    int locals_at_start;
    int locals_at_statement;
} Scope;

static void open_scope(LexState *ls, Scope *scope) {
    *scope = (Scope){.outer = ls->scope, .function = ls->fs, .locals_at_start = ls->fs->nactvar};
    ls->scope = scope;
}

static void complain_about(LexState *ls, const char *format, TString *name) {
    luaX_lexerror(ls, luaO_pushfstring(ls->L, format, getstr(name)), 0);
}

static Mark *find_mark(Mark *mark, TString *name) {
    while (mark != NULL && mark->name != name) mark = mark->earlier;
    return mark;
}

static void add_mark(LexState *ls, Mark **list, TString *name, int pc) {
    Mark *mark = (Mark *)(luaS_newudata(ls->L, sizeof(Mark), hvalue(gt(ls->L))) + 1);
    *mark = (Mark){.earlier = *list, .name = name, .pc = pc, .locals = ls->fs->nactvar};
    *list = mark;
}

static int starts_goto(LexState *ls) {
    if (ls->t.token != TK_NAME || strcmp(getstr(ls->t.seminfo.ts), "goto") != 0) return 0;
    luaX_lookahead(ls);
    return ls->lookahead.token == TK_NAME;
}

/* Called before each statement. Parses it if it is one of the two, and says whether it was. */
static int goto_or_label(LexState *ls) {
    FuncState *fs = ls->fs;
    Scope *scope = ls->scope;
    scope->locals_at_statement = fs->nactvar;
    if (starts_goto(ls)) {
        luaX_next(ls);
        /* CLOSE names a register, which has to exist. */
        luaK_checkstack(fs, 1);
        add_mark(ls, &scope->gotos, str_checkname(ls), luaK_codeABC(fs, OP_CLOSE, 0, 0, 0));
        luaK_jump(fs);
        return 1;
    }
    if (ls->t.token != ':' || ls->current != ':') return 0;
    checknext(ls, ':');
    checknext(ls, ':');
    TString *name = str_checkname(ls);
    checknext(ls, ':');
    checknext(ls, ':');
    if (find_mark(scope->labels, name) != NULL) complain_about(ls, "duplicate label '%s'", name);
    add_mark(ls, &scope->labels, name, luaK_getlabel(fs));
    return 1;
}

static void connect(LexState *ls, Mark *jump, Mark *label) {
    FuncState *fs = ls->fs;
    /* No code after the label can see the block's variables. The condition after `until` would. */
    int ends_block = label->pc == fs->pc && ls->t.token != TK_UNTIL;
    int locals = ends_block ? ls->scope->locals_at_start : label->locals;
    if (jump->locals < locals) complain_about(ls, "<goto %s> jumps into the scope of a local", jump->name);
    SETARG_A(fs->f->code[jump->pc], locals);
    luaK_patchlist(fs, jump->pc + 1, label->pc);
}

static void close_scope(LexState *ls) {
    Scope *scope = ls->scope, *outer = scope->outer;
    while (scope->gotos != NULL) {
        Mark *jump = scope->gotos;
        scope->gotos = jump->earlier;
        Mark *label = find_mark(scope->labels, jump->name);
        if (label != NULL) {
            connect(ls, jump, label);
        } else if (outer != NULL && outer->function == scope->function) {
            jump->locals = outer->locals_at_statement;
            jump->earlier = outer->gotos;
            outer->gotos = jump;
        } else {
            complain_about(ls, "undefined label '%s'", jump->name);
        }
    }
    ls->scope = outer;
}
