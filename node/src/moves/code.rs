//! The Lua code that goes with moving slots, so that FCALL and EVALSHA keep working on their keys.
//!
//! Function libraries are data. The target adds those that it lacks and never replaces one, since its own clients rely
//! on it. That happens last, while both ends hold the commands that change libraries: a copy made any sooner could
//! outlive a FUNCTION DELETE on the source. Scripts are only a cache, and go as far as there is room.

use picket_engine::Engine;
use picket_engine::Tenure;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Library {
    name: String,
    functions: Vec<String>,
    pub source: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Script {
    body: Vec<u8>,
    /// By SCRIPT LOAD, and not just by EVAL.
    was_loaded: bool,
}

/// In the target's words.
#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error(
        "its function library {0} differs from that of the source; \
         give both shards the same one with FUNCTION LOAD REPLACE, and move the slots again"
    )]
    Library(String),
    #[error(
        "it has the function {function} in the library {own}, and the source has it in {offered}; \
         rename one of the two functions, and move the slots again"
    )]
    Function { function: String, own: String, offered: String },
}

pub fn libraries(engine: &Engine) -> Vec<Library> {
    let libraries = engine.scripts.libraries().map(|library| Library {
        name: library.name.clone(),
        functions: library.functions.iter().map(|function| function.name.to_lowercase()).collect(),
        source: library.source.clone(),
    });
    libraries.collect()
}

/// Those of the `offered` libraries that are not among the target's `own`.
pub fn lacking(own: &[Library], mut offered: Vec<Library>) -> Result<Vec<Library>, Conflict> {
    offered.retain(|library| !own.iter().any(|own| own.source == library.source));
    for library in &offered {
        if own.iter().any(|own| own.name == library.name) {
            return Err(Conflict::Library(library.name.clone()));
        }
        for function in &library.functions {
            if let Some(own) = own.iter().find(|own| own.functions.contains(function)) {
                let function = function.clone();
                let own = own.name.clone();
                let offered = library.name.clone();
                return Err(Conflict::Function { function, own, offered });
            }
        }
    }
    Ok(offered)
}

/// Without those that the sentinels give to every node.
pub fn scripts(engine: &Engine) -> Vec<Script> {
    let own = engine.scripts.cached().filter(|(_, tenure)| *tenure != Tenure::Shared);
    own.map(|(body, tenure)| Script { body: body.to_vec(), was_loaded: tenure == Tenure::Loaded }).collect()
}

pub fn cache(engine: &mut Engine, script: &Script) {
    let tenure = if script.was_loaded { Tenure::Loaded } else { Tenure::Evaluated };
    if let Err(error) = engine.cache_script(&script.body, tenure) {
        tracing::warn!("a script of the arriving slots is not kept: {:?}", error.text(""));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn library(name: &str, function: &str) -> Library {
        Library { name: name.into(), functions: vec![function.into()], source: format!("{name} {function}").into() }
    }

    #[test]
    fn only_new_names_are_taken_up() {
        let own = [library("a", "f")];
        let added = lacking(&own, vec![library("a", "f"), library("b", "g")]).ok().unwrap();
        assert_eq!(added.iter().map(|library| &library.name).collect::<Vec<_>>(), ["b"]);
        assert!(matches!(lacking(&own, vec![library("a", "g")]), Err(Conflict::Library(_))));
        assert!(matches!(lacking(&own, vec![library("b", "f")]), Err(Conflict::Function { .. })));
    }
}
