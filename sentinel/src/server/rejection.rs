//! How a command of the Sentinel protocol fails.

/// The text of an error reply, its code first.
#[derive(Debug)]
pub struct Rejection(pub String);

impl From<&str> for Rejection {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

/// A handler writes its own reply, unless it is an error.
pub type Done = Result<(), Rejection>;

/// A client's word, made short and harmless for an error reply.
pub fn shown(word: &[u8]) -> String {
    word[..word.len().min(128)].escape_ascii().to_string()
}
