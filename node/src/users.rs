//! Where a node's users come from: its configuration, its ACL file, and its cluster.

use std::io::{self, Write};
use std::path::Path;

use crate::durable;
use crate::node::Node;

/// Reads the users that the node is configured with.
pub fn load(node: &Node) -> io::Result<()> {
    let settings = node.config.get();
    let (source, outcome) = match &settings.aclfile {
        Some(path) => {
            let text = std::fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
            (path.display().to_string(), node.with_engine(|engine| engine.load_users(&text)))
        }
        None => {
            let lines = settings.users.iter().map(|words| ["user"].into_iter().chain(words.iter().map(String::as_str)));
            let lines = lines.map(|words| words.map(str::as_bytes).collect());
            ("the 'user' lines".to_owned(), node.with_engine(|engine| engine.define_users(lines)))
        }
    };
    outcome.map_err(|fault| io::Error::other(format!("in {source}, {fault}")))
}

pub fn save(path: &Path, text: &[u8]) -> io::Result<()> {
    durable::replace(path, |mut file| file.write_all(text))
}
