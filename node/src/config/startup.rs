//! Builds the settings that a node starts with.
//!
//! Later sources win: the environment, the config file, what `CONFIG REWRITE` stored, the flags.

use std::path::{self, Path, PathBuf};

use picket_protocol::topology::Address;
use picket_runtime::link::Secret;

use super::sources::{ConfigError, Directive, read_arguments, read_file};
use super::state::State;
use super::{Config, REWRITTEN_FILE, Settings, manual};

const SECRET_VARIABLES: [(&str, &str); 3] = [
    (Secret::PASSWORD_VARIABLE, "requirepass"),
    ("PICKET_MASTERAUTH", "masterauth"),
    (Secret::VARIABLE, "cluster-secret"),
];

/// What the command line asks for.
pub enum Invocation {
    Run(Box<Config>),
    /// The help or the version.
    Print(String),
}

impl Invocation {
    /// Takes the arguments after the program's name.
    pub fn parse(arguments: &[String]) -> Result<Self, ConfigError> {
        Ok(match arguments.first().map(String::as_str) {
            Some("-h" | "--help") => Self::Print(manual::help()),
            Some("-v" | "-V" | "--version") => Self::Print(format!("picket-node {}\n", env!("CARGO_PKG_VERSION"))),
            _ => Self::Run(Box::new(load(arguments)?)),
        })
    }
}

pub(super) fn load(arguments: &[String]) -> Result<Config, ConfigError> {
    let (file, flags) = read_arguments(arguments)?;
    let mut given = environment();
    given.extend(file.as_deref().map(read_file).transpose()?.into_iter().flatten());

    let rewritten_file = evaluate(given.iter().chain(&flags))?.settings.dir.join(REWRITTEN_FILE);
    let stored_text = std::fs::read(&rewritten_file).unwrap_or_default();
    let stored = if rewritten_file.exists() { read_file(&rewritten_file)? } else { Vec::new() };
    let (overridden, rewritten): (Vec<_>, Vec<_>) =
        stored.into_iter().partition(|stored| flags.iter().any(|flag| flag.name == stored.name));

    let mut state = evaluate(given.iter().chain(&rewritten).chain(&flags))?;
    state.changed = rewritten.into_iter().map(|directive| directive.name).collect();
    state.overridden = overridden.into_iter().map(|directive| (directive.name, directive.words)).collect();
    complete(&mut state).map_err(|problem| ConfigError { place: "the settings".into(), problem })?;
    let config = Config::with(state, file.and_then(|file| path::absolute(file).ok()));
    config.rewritten_file.note_loaded(&stored_text);
    Ok(config)
}

fn environment() -> Vec<Directive> {
    let directive = |&(variable, name): &(&str, &str)| {
        let secret = std::env::var(variable).ok().filter(|secret| !secret.is_empty())?;
        Some(Directive { name: name.into(), words: vec![secret], place: variable.into() })
    };
    SECRET_VARIABLES.iter().filter_map(directive).collect()
}

fn evaluate<'a>(mut directives: impl Iterator<Item = &'a Directive>) -> Result<State, ConfigError> {
    let mut state = State::default();
    directives.try_for_each(|directive| state.apply(directive))?;
    Ok(state)
}

/// Checks the settings against each other, and resolves the paths among them.
fn complete(state: &mut State) -> Result<(), String> {
    let settings = &mut state.settings;
    check_combination(settings)?;
    if settings.tls_port != 0 {
        (settings.port, settings.tls) = (settings.tls_port, true);
    }
    settings.dir = path::absolute(&settings.dir).map_err(|error| format!("dir: {error}"))?;
    // Redis works in `dir`, so these are relative to it.
    for path in [&mut settings.logfile, &mut settings.aclfile, &mut settings.pidfile].into_iter().flatten() {
        *path = settings.dir.join(&path);
    }
    if let Some(secret) = read_secret(&settings.cluster_secret_file)? {
        settings.cluster_secret = Some(secret);
    }
    if let Some(password) = read_secret(&settings.requirepass_file)? {
        settings.requirepass = Some(password);
        state.own.insert("requirepass".into());
    }
    Ok(())
}

fn check_combination(settings: &Settings) -> Result<(), &'static str> {
    let has_sentinels = !settings.sentinels.is_empty();
    let mut announced = settings.cluster_announce_ip.iter().chain(&settings.cluster_announce_hostname);
    if settings.replicaof.is_some() && has_sentinels {
        Err("replicaof cannot go with sentinels, which give each node its role; remove one of them")
    } else if announced.any(|host| format!("{host}:1").parse::<Address>().is_err()) {
        Err("cluster-announce-ip and cluster-announce-hostname each take one IP address or host name")
    } else if (settings.port == 0) == (settings.tls_port == 0) {
        Err("a node has one port; give port, or tls-port with port 0")
    } else if settings.aclfile.is_some() && !settings.users.is_empty() {
        Err("users come from aclfile or from user lines, not both; move the lines into the file")
    } else {
        Ok(())
    }
}

fn read_secret(file: &Option<PathBuf>) -> Result<Option<Secret>, String> {
    let read = |path: &Path| Secret::from_file(path).map_err(|error| format!("cannot read {path:?}: {error}"));
    file.as_deref().map(read).transpose()
}
