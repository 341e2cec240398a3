//! Why the store refuses an operation. [`commands`](super::commands) turns these into replies.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreError {
    /// The key holds another type.
    WrongType,
    StringTooLong,
    NoRoomForWork,
    NoRoomForReply,
}

pub type StoreResult<T = ()> = Result<T, StoreError>;

/// A value that was read well but makes no sense, such as a set that repeats a member.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(pub &'static str);

impl InvalidValue {
    pub(super) const OTHER_TYPE: Self = Self("a piece is of another type than its value");
    pub(super) const OUT_OF_PLACE: Self = Self("a piece does not follow the one before it");
}
