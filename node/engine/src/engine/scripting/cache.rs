//! The compiled scripts, found by their SHA-1 or, without computing that, by their body.

use std::sync::Arc;

use ahash::AHashMap;
use picket_commands::Outcome;
use slab::Slab;

use super::Scripts;
use super::flags::ScriptFlags;
use crate::clients::Origin;
use crate::engine::Engine;
use crate::lua::Kept;

/// So many scripts that only EVAL has brought are kept.
const MAX_EVALUATED: usize = 500;

/// In lower-case hexadecimal.
pub type Sha = [u8; 40];

/// How a script came here, which decides how long it stays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenure {
    /// Until it is the least recently used of too many.
    Evaluated,
    /// Until SCRIPT FLUSH.
    Loaded,
    /// Until the cluster drops it.
    Shared,
}

pub struct Script {
    pub body: Arc<[u8]>,
    pub sha: Sha,
    pub code: Kept,
    pub flags: ScriptFlags,
    tenure: Tenure,
    last_use: u64,
}

#[derive(Default)]
pub struct Cache {
    scripts: Slab<Script>,
    by_body: AHashMap<Arc<[u8]>, usize>,
    by_sha: AHashMap<Sha, usize>,
    evaluated: Vec<usize>,
    uses: u64,
}

pub fn sha1(bytes: &[u8]) -> Sha {
    let mut sha = [0; 40];
    hex::encode_to_slice(sha1_smol::Sha1::from(bytes).digest().bytes(), &mut sha).expect("20 bytes make 40 digits");
    sha
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn bytes(&self) -> usize {
        self.scripts.iter().map(|(_, script)| size_of::<Script>() + script.body.len()).sum()
    }

    /// In either letter case.
    pub fn with_sha(&mut self, sha: &[u8]) -> Option<&Script> {
        let sha = Sha::try_from(sha).ok()?.map(|digit| digit.to_ascii_lowercase());
        self.by_sha.get(&sha).copied().map(|index| self.used(index, Tenure::Evaluated))
    }

    fn used(&mut self, index: usize, tenure: Tenure) -> &Script {
        let script = &mut self.scripts[index];
        self.uses += 1;
        script.last_use = self.uses;
        if tenure > script.tenure {
            script.tenure = tenure;
            self.evaluated.retain(|&other| other != index);
        }
        script
    }

    fn remove(&mut self, index: usize) -> Kept {
        let script = self.scripts.remove(index);
        self.by_body.remove(&script.body);
        self.by_sha.remove(&script.sha);
        self.evaluated.retain(|&other| other != index);
        script.code
    }
}

impl Engine {
    /// Compiles the script if it is new.
    #[inline]
    pub(super) fn script(&mut self, body: &[u8], tenure: Tenure, origin: Origin) -> Outcome<&Script> {
        let known = self.scripts.cache.by_body.get(body).copied();
        let index = known.map_or_else(|| self.add_script(body, tenure, origin), Ok)?;
        Ok(self.scripts.cache.used(index, tenure))
    }

    fn add_script(&mut self, body: &[u8], tenure: Tenure, origin: Origin) -> Outcome<usize> {
        let (flags, source) = ScriptFlags::of_script(body)?;
        let code = self.with_sandbox(origin, |sandbox, _| {
            let stack = sandbox.lua.stack();
            stack.compile(source, c"@user_script").map(|function| stack.keep(function))
        });
        let code = code.map_err(|problem| format!("ERR Error compiling script (new function): {problem}"))?;
        let cache = &mut self.scripts.cache;
        let (body, sha) = (Arc::<[u8]>::from(body), sha1(body));
        // Two bodies can be made to have one SHA-1. The newer takes the name.
        let mut displaced = cache.by_sha.get(&sha).copied();
        if displaced.is_none() && tenure == Tenure::Evaluated && cache.evaluated.len() == MAX_EVALUATED {
            displaced = cache.evaluated.iter().copied().min_by_key(|&index| cache.scripts[index].last_use);
            self.stats.evicted_scripts += 1;
        }
        let displaced = displaced.map(|index| cache.remove(index));
        let index = cache.scripts.insert(Script { body: body.clone(), sha, code, flags, tenure, last_use: 0 });
        cache.by_body.insert(body, index);
        cache.by_sha.insert(sha, index);
        if tenure == Tenure::Evaluated {
            cache.evaluated.push(index);
        }
        self.scripts.release_code(displaced);
        Ok(index)
    }

    /// Takes up another node's script, unless one of this node's own would have to go for it.
    pub fn cache_script(&mut self, body: &[u8], tenure: Tenure) -> Outcome {
        if tenure == Tenure::Evaluated && self.scripts.cache.evaluated.len() == MAX_EVALUATED {
            return Ok(());
        }
        self.script(body, tenure, Origin::User).map(drop)
    }

    /// Makes these the scripts that the whole cluster has. Those that it had before stay until SCRIPT FLUSH.
    pub fn share_scripts<'a>(&mut self, bodies: impl IntoIterator<Item = &'a [u8]>) -> Outcome {
        self.scripts.cache.scripts.iter_mut().for_each(|(_, script)| script.tenure = script.tenure.min(Tenure::Loaded));
        let outcomes: Vec<_> =
            bodies.into_iter().map(|body| self.script(body, Tenure::Shared, Origin::User).map(drop)).collect();
        outcomes.into_iter().collect()
    }
}

impl Scripts {
    pub(crate) fn knows(&mut self, sha: &[u8]) -> bool {
        self.cache.with_sha(sha).is_some()
    }

    pub(super) fn flush(&mut self) {
        let cache = &mut self.cache;
        let own = cache.scripts.iter().filter(|(_, script)| script.tenure != Tenure::Shared).map(|(index, _)| index);
        let code: Vec<_> = own.collect::<Vec<_>>().into_iter().map(|index| cache.remove(index)).collect();
        self.release_code(code);
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.lua.collect_garbage();
        }
    }

    /// The body of each script that this node knows.
    pub fn cached(&self) -> impl Iterator<Item = (&[u8], Tenure)> {
        self.cache.scripts.iter().map(|(_, script)| (&*script.body, script.tenure))
    }
}
