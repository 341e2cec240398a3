/*
 * The whole interpreter as one unit of compilation: the patched files of Lua 5.1.5, and then the functions that the
 * patches call. The libraries that reach outside (io, os, package and debug) are not compiled at all.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define luaall_c
#define LUA_CORE
#include "lua.h"
#include "lauxlib.h"

#include "picket.h"

#include "lapi.c"
#include "lcode.c"
#include "ldebug.c"
#include "ldo.c"
#include "ldump.c"
#include "lfunc.c"
#include "lgc.c"
#include "llex.c"
#include "lmem.c"
#include "lobject.c"
#include "lopcodes.c"
#include "lparser.c"
#include "lstate.c"
#include "lstring.c"
#include "ltable.c"
#include "ltm.c"
#include "lundump.c"
#include "lvm.c"
#include "lzio.c"

#include "lauxlib.c"
#include "lbaselib.c"
#include "lmathlib.c"
#include "lstrlib.c"
#include "ltablib.c"

#include "host.c"
#include "memory.c"
#include "redis.c"
#include "strings.c"
