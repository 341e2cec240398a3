//! What the subscribers of a sentinel are sent.

/// One published message.
#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub channel: &'static str,
    pub text: String,
}
