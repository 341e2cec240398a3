//! Reads config files and the command line into one list of directives, each with its place.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use picket_protocol::resp::split_words;
use picket_protocol::{glob, text_file};

const MAX_INCLUDE_DEPTH: usize = 16;

/// Why the settings cannot be read. It never quotes a value, which might be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    pub(super) place: String,
    pub(super) problem: String,
}

#[derive(Clone)]
pub(super) struct Directive {
    /// In lower case.
    pub name: String,
    pub words: Vec<String>,
    pub place: String,
}

impl Directive {
    pub fn error(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError { place: self.place.clone(), problem: format!("{}: {problem}", self.name.escape_debug()) }
    }
}

/// Splits `[FILE] [--name word...]...`. As in Redis, a flag's first word may itself start with dashes.
pub(super) fn read_arguments(arguments: &[String]) -> Result<(Option<PathBuf>, Vec<Directive>), ConfigError> {
    let place = || "the command line".to_string();
    let mut arguments = arguments.iter().peekable();
    let file = arguments.next_if(|argument| !argument.starts_with('-')).map(PathBuf::from);
    let mut directives = Vec::new();
    while let Some(argument) = arguments.next() {
        let problem = || "expected a config file, then --SETTING VALUE; see --help".into();
        let flag = argument.strip_prefix("--").ok_or_else(|| ConfigError { place: place(), problem: problem() })?;
        let (name, first_word) = match flag.split_once(['=', ' ']) {
            Some((name, word)) => (name, Some(word)),
            // A bare `--save` is how a shell script that lost its quotes turns saving off.
            None if flag == "save" => (flag, Some(arguments.next_if(|word| !word.starts_with("--")).map_or("", |w| w))),
            None => (flag, arguments.next().map(String::as_str)),
        };
        let more_words = std::iter::from_fn(|| arguments.next_if(|word| !word.starts_with("--")).cloned());
        let words = first_word.map(String::from).into_iter().chain(more_words).collect();
        push(Directive { name: name.to_ascii_lowercase(), words, place: place() }, 0, &mut directives)?;
    }
    Ok((file, directives))
}

/// Reads a file and those that it includes.
pub(super) fn read_file(path: &Path) -> Result<Vec<Directive>, ConfigError> {
    let unreadable =
        |error| ConfigError { place: path.display().to_string(), problem: format!("cannot read it: {error}") };
    let mut directives = Vec::new();
    parse(&fs::read(path).map_err(unreadable)?, path, 0, &mut directives)?;
    Ok(directives)
}

fn parse(text: &[u8], path: &Path, depth: usize, directives: &mut Vec<Directive>) -> Result<(), ConfigError> {
    for (number, line) in (1..).zip(text_file::lines(text)) {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let place = format!("{}:{number}", path.display());
        let error = |problem: &str| ConfigError { place: place.clone(), problem: problem.into() };
        let not_text = || error(text_file::NOT_UTF8);
        if line.contains(&0) {
            return Err(not_text());
        }
        let words = split_words(line).map_err(|_| error("the quotes are unbalanced"))?;
        let mut words =
            words.into_iter().map(String::from_utf8).collect::<Result<Vec<_>, _>>().map_err(|_| not_text())?;
        let name = words.remove(0).to_ascii_lowercase();
        push(Directive { name, words, place }, depth, directives)?;
    }
    Ok(())
}

/// Adds a directive or, for an `include`, what its files hold.
fn push(directive: Directive, depth: usize, directives: &mut Vec<Directive>) -> Result<(), ConfigError> {
    match (directive.name.as_str(), &directive.words[..]) {
        ("include", _) if depth == MAX_INCLUDE_DEPTH => Err(directive.error("these files include each other")),
        ("include", [pattern]) => {
            let unreadable = |error| directive.error(format!("cannot read {pattern:?}: {error}"));
            for path in matching_files(Path::new(pattern)).map_err(unreadable)? {
                parse(&fs::read(&path).map_err(unreadable)?, &path, depth + 1, directives)?;
            }
            Ok(())
        }
        ("include", _) => Err(directive.error("it takes one path")),
        _ => {
            directives.push(directive);
            Ok(())
        }
    }
}

/// The files that wildcards in the last part of a path stand for, in order of name.
fn matching_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.file_name().unwrap_or_default().as_encoded_bytes();
    if !pattern.iter().any(|byte| b"*?[".contains(byte)) {
        return Ok(vec![path.into()]);
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if !name.starts_with(b".") && glob::matches(pattern, &name) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Quotes `text` so that a config file reads it back as one word.
pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_ascii_control() => _ = write!(quoted, "\\x{:02x}", character as u8),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
