//! The settings together with who chose them, and the rules for assigning one by name.

use std::collections::{BTreeMap, BTreeSet};

use super::settings::{Access, DECLARATIONS, Declaration};
use super::sources::{ConfigError, Directive};
use super::{Settings, foreign};

/// Why a setting was not changed, in the words of Redis's `CONFIG SET`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("CONFIG SET failed (possibly related to argument '{name}') - {reason}")]
    Refused { name: String, reason: String },
}

impl SetError {
    pub(super) fn refused(name: &str, reason: impl Into<String>) -> Self {
        Self::Refused { name: name.into(), reason: reason.into() }
    }
}

/// What would become of a cluster-wide setting on this node.
pub struct Preview {
    /// The setting's first name.
    pub name: String,
    /// As `CONFIG GET` would show it.
    pub value: String,
    /// Whether the node has another value of its own.
    pub is_overridden: bool,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub settings: Settings,
    /// The settings given to this node itself, which cluster-wide ones do not override.
    pub own: BTreeSet<String>,
    /// Those among them that `CONFIG REWRITE` stores.
    pub changed: BTreeSet<String>,
    /// The lines that it stored earlier and that a flag overrides in this run. They stay for the next.
    pub overridden: Vec<(String, Vec<String>)>,
    /// The values given to settings that have no effect here.
    pub without_effect: BTreeMap<String, String>,
}

impl State {
    /// Applies a line of a file, or a flag.
    pub fn apply(&mut self, directive: &Directive) -> Result<(), ConfigError> {
        let Directive { name, words, .. } = directive;
        let mut text = words.join(" ");
        if words.is_empty() && is_known(name) {
            return Err(directive.error("it needs a value"));
        }
        if name == "user" {
            self.settings.users.push(words.clone());
            return Ok(());
        }
        // Each `save` line adds rules, but the first replaces the default ones.
        if name == "save" && self.own.contains(name) && !text.is_empty() {
            text = format!("{} {text}", self.value(name));
        }
        if words.len() > 1 && Declaration::find(name).is_some_and(|declaration| !(declaration.is_list)()) {
            return Err(directive.error("it takes one value; quote spaces, and give a comment a line of its own"));
        }
        self.assign(name, &text).map_err(|error| match error {
            SetError::Refused { reason, .. } => directive.error(reason),
            SetError::Unknown(_) => match closest_name(name) {
                Some(meant) => directive.error(format!("there is no such setting; did you mean {meant}?")),
                None => directive.error("there is no such setting; see --help"),
            },
        })
    }

    /// Applies a pair of `CONFIG SET`, and returns the setting's first name.
    pub fn change(&mut self, given_name: &str, text: &str) -> Result<String, SetError> {
        let name = match Declaration::find(&given_name.to_ascii_lowercase()) {
            Some(declaration) if declaration.access == Access::Live => declaration.name(),
            Some(_) => return Err(SetError::refused(given_name, "can't set immutable config")),
            None => given_name.into(),
        };
        self.assign(&name, text)?;
        self.changed.insert(name.to_ascii_lowercase());
        Ok(name)
    }

    pub fn check_shared(&self, name: &str, text: Option<&str>) -> Result<Preview, String> {
        let shown = name.escape_debug();
        let declaration = Declaration::find(name).ok_or_else(|| match closest_name(name) {
            Some(meant) if meant == name => format!("{name} has no effect in Picket"),
            Some(meant) => format!("there is no setting '{shown}'; did you mean {meant}?"),
            None => format!("there is no setting '{shown}'; see picket-node --help"),
        })?;
        if declaration.access != Access::Live {
            return Err(format!("{name} cannot change while a node runs; give it to each node at its start"));
        }
        // A node that needs no password takes the cluster's.
        let yields = declaration.name() == "requirepass" && self.settings.requirepass.is_none();
        let mut is_overridden = self.own.contains(&declaration.name()) && !yields;
        let mut wanted = self.settings.clone();
        if let Some(text) = text {
            (declaration.set)(&mut wanted, text).map_err(|reason| format!("{name}: {reason}"))?;
            is_overridden &= (declaration.get)(&wanted) != (declaration.get)(&self.settings);
        }
        Ok(Preview { name: declaration.name(), value: (declaration.get)(&wanted), is_overridden })
    }

    fn assign(&mut self, given_name: &str, text: &str) -> Result<(), SetError> {
        let name = given_name.to_ascii_lowercase();
        let refused = |reason| SetError::refused(given_name, reason);
        if let Some(declaration) = Declaration::find(&name) {
            (declaration.set)(&mut self.settings, text).map_err(refused)?;
            self.own.insert(declaration.name());
        } else {
            foreign::judge(&name, text).ok_or_else(|| SetError::Unknown(given_name.into()))?.map_err(refused)?;
            self.without_effect.insert(name, text.into());
        }
        Ok(())
    }

    pub fn value(&self, name: &str) -> String {
        match Declaration::find(name) {
            Some(declaration) => (declaration.get)(&self.settings),
            None => self.without_effect.get(name).cloned().unwrap_or_default(),
        }
    }
}

fn all_names() -> impl Iterator<Item = String> {
    DECLARATIONS.iter().flat_map(Declaration::names).chain(foreign::names().chain(["user"]).map(String::from))
}

fn is_known(name: &str) -> bool {
    all_names().any(|known| known == name)
}

fn closest_name(typo: &str) -> Option<String> {
    const MAX_EDITS: usize = 2;
    let edits = |name: String| (strsim::osa_distance(&name, typo), name);
    all_names().map(edits).min().filter(|&(edits, _)| edits <= MAX_EDITS).map(|(_, name)| name)
}
