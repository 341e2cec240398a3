//! Copies Lua 5.1.5 out of the `lua-src` crate, patches the copy, and compiles it together with the files in `c/`.

mod patches;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use patches::{Edit, PATCHES, Patch};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=c");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let patched = out.join("patched");
    fs::create_dir_all(&patched)?;
    for file in fs::read_dir(find_sources(&out.join("probe"))?)? {
        let file = file?;
        // Not `fs::copy`, which would keep the permissions of a read-only registry.
        fs::write(patched.join(file.file_name()), fs::read(file.path())?)?;
    }
    for patch in PATCHES {
        apply(patch, &patched)?;
    }
    compile(&patched)
}

/// `lua-src` can compile its sources but does not say where they are. So it compiles them once, and the compiler says
/// what it has read.
fn find_sources(scratch: &Path) -> Result<PathBuf> {
    let flags = env::var("CFLAGS").unwrap_or_default();
    set_c_flags(&format!("{flags} -MMD"));
    let probe = lua_src::Build::new().out_dir(scratch).opt_level("0").debug(false).try_build(lua_src::Lua51);
    set_c_flags(&flags);
    for file in fs::read_dir(probe?.lib_dir())? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "d") {
            let source = first_prerequisite(&fs::read_to_string(path)?).ok_or("a rule names no source")?;
            return Ok(source.parent().ok_or("a source has no folder")?.to_owned());
        }
    }
    Err("the C compiler did not list Lua's sources: it must support -MMD".into())
}

#[allow(unsafe_code)]
fn set_c_flags(flags: &str) {
    // SAFETY: no other thread of this program uses the environment.
    unsafe { env::set_var("CFLAGS", flags) };
}

/// Of a rule in the syntax of `make`.
fn first_prerequisite(rule: &str) -> Option<PathBuf> {
    let (_, prerequisites) = rule.split_once(": ")?;
    let words = prerequisites.replace("\\\n", " ").replace("\\ ", "\0");
    let word = words.split_ascii_whitespace().next()?;
    Some(word.replace('\0', " ").replace("\\#", "#").replace("$$", "$").into())
}

fn apply(&Patch { file, anchor, edit }: &Patch, folder: &Path) -> Result<()> {
    let path = folder.join(file);
    let source = fs::read_to_string(&path)?;
    // A fix that silently missed its place would leave a memory fault open.
    let count = source.matches(anchor).count();
    if count != 1 {
        return Err(format!("{file} has {count} places that read {anchor:?}, and should have one").into());
    }
    let new = match edit {
        Edit::Before(text) => format!("{text} {anchor}"),
        Edit::After(text) => format!("{anchor} {text}"),
        Edit::Replace(text) => text.to_owned(),
    };
    Ok(fs::write(path, source.replace(anchor, &new))?)
}

fn compile(patched: &Path) -> Result<()> {
    let mut build = cc::Build::new();
    build.file("c/interpreter.c").include("c").include(patched).warnings(false);
    // In every profile, since the limits on depth count on the size of optimised frames.
    build.opt_level(2);
    // Lua tests for overflow after the fact, as in `unpack` (CVE-2025-46817), which only works if integers wrap.
    build.flag("-fwrapv");
    // A fused multiply-add would change the results of `%` on some processors.
    build.flag("-ffp-contract=off");
    build.define("LUA_USE_ULONGJMP", None);
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        build.define("LUA_USE_APICHECK", None);
    }
    Ok(build.try_compile("picket_lua")?)
}
