//! A node's settings: read from a `redis.conf` and flags, and changed by name while it runs.
//!
//! Components read typed fields of [`Config::get`], and learn of changes from [`Config::subscribe`].

mod foreign;
mod forms;
mod lists;
mod manual;
#[cfg(test)]
pub mod page_check;
mod settings;
mod sources;
mod startup;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use lists::{BindAddress, OutputLimits, SaveRule};
use settings::{Access, DECLARATIONS};
pub use settings::{AppendFsync, Audience, ClientsLimit, ConfirmWrites, Settings};
pub use sources::ConfigError;
pub use startup::Invocation;
pub use state::SetError;
use state::{Preview, State};
use tokio::sync::watch;

use crate::system::durable::EditableFile;
use crate::system::sync::Mutex;

/// The file in `dir` where `CONFIG REWRITE` stores what was changed. The config file is only read.
const REWRITTEN_FILE: &str = "rewritten.conf";

pub struct Config {
    state: Mutex<State>,
    published: watch::Sender<Arc<Settings>>,
    file: Option<PathBuf>,
    pub rewritten_file: EditableFile,
    pub acl_file: EditableFile,
}

impl From<Settings> for Config {
    fn from(settings: Settings) -> Self {
        Self::with(State { settings, ..State::default() }, None)
    }
}

impl Config {
    fn with(state: State, file: Option<PathBuf>) -> Self {
        let published = watch::Sender::new(Arc::new(state.settings.clone()));
        Self {
            published,
            state: Mutex::new(state),
            file,
            rewritten_file: EditableFile::default(),
            acl_file: EditableFile::default(),
        }
    }

    /// The settings as they are now. Cheap, but a hot path should keep a [subscription](Self::subscribe).
    pub fn get(&self) -> Arc<Settings> {
        self.published.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Settings>> {
        self.published.subscribe()
    }

    /// The config file that the node was started with.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Logs what someone who wrote the config file might not expect.
    pub fn log_surprises(&self) {
        let state = self.state.lock();
        log_without_effect(state.without_effect.keys());
        if !state.changed.is_empty() {
            tracing::info!("{REWRITTEN_FILE} in the data folder sets {}", join(state.changed.iter()));
        }
    }

    /// Each name, aliases included, that `wanted` accepts, with its value.
    pub fn values(&self, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let state = self.state.lock();
        let shown = DECLARATIONS.iter().filter(|declaration| declaration.access != Access::Hidden);
        let names = shown.flat_map(|declaration| declaration.names()).chain(state.without_effect.keys().cloned());
        names.filter(|name| wanted(name)).map(|name| (name.clone(), state.value(&name))).collect()
    }

    /// Changes all of these settings, or none.
    pub fn set<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), SetError> {
        let mut state = self.state.lock();
        let mut next = state.clone();
        let mut seen = HashSet::new();
        for (name, text) in pairs {
            if !seen.insert(next.change(name, text)?) {
                return Err(SetError::refused(name, "duplicate parameter"));
            }
        }
        log_without_effect(next.without_effect.keys().filter(|name| !state.without_effect.contains_key(*name)));
        *state = next;
        self.publish(&state);
        Ok(())
    }

    /// Takes the whole set of cluster-wide settings. The node's own win over them.
    ///
    /// It leaves out `requirepass`, which `users::share` takes.
    pub fn share(&self, shared: &BTreeMap<String, String>) {
        let mut state = self.state.lock();
        let State { settings, own, .. } = &mut *state;
        let open =
            DECLARATIONS.iter().filter(|setting| setting.access == Access::Live && !own.contains(&setting.name()));
        for setting in open.filter(|setting| setting.name() != "requirepass") {
            let given = setting.names().find_map(|name| shared.get(&name));
            let mut texts = [setting.default].into_iter().chain(given.map(String::as_str));
            if let Err(reason) = texts.try_for_each(|text| (setting.set)(settings, text)) {
                tracing::warn!("the cluster-wide {} is not used: {reason}", setting.name());
            }
        }
        self.publish(&state);
    }

    /// Whether this node was itself given the setting of this first name.
    pub fn is_own(&self, name: &str) -> bool {
        self.state.lock().own.contains(name)
    }

    /// Whether [`share`](Self::share) would take a setting, or why not.
    pub fn check_shared(&self, name: &str, text: Option<&str>) -> Result<Preview, String> {
        self.state.lock().check_shared(name, text)
    }

    /// The path and the content of the file that makes the changes so far outlast a restart.
    pub fn rewritten(&self) -> (PathBuf, String) {
        let state = self.state.lock();
        let mut text =
            String::from("# Written by CONFIG REWRITE. It overrides the config file, and flags override it.\n");
        for name in &state.changed {
            if name == "save" {
                text += "save \"\"\n";
            }
            text += &format!("{name} {}\n", sources::quote(&state.value(name)));
        }
        for (name, words) in state.overridden.iter().filter(|(name, _)| !state.changed.contains(name)) {
            let words: Vec<_> = words.iter().map(|word| sources::quote(word)).collect();
            text += &format!("{name} {}\n", words.join(" "));
        }
        (state.settings.dir.join(REWRITTEN_FILE), text)
    }

    fn publish(&self, state: &State) {
        self.published.send_replace(Arc::new(state.settings.clone()));
    }
}

fn log_without_effect<'a>(names: impl Iterator<Item = &'a String>) {
    let names = join(names);
    if !names.is_empty() {
        tracing::info!("these settings have no effect in Picket: {names}");
    }
}

fn join<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
