//! A value in either of its forms, as it is read and as it is stored.

pub enum Value<'a, T> {
    Packed(&'a [u8]),
    Large(&'a T),
}

impl<T> Value<'_, T> {
    /// What a new key starts with, and so what a missing collection reads as.
    pub const EMPTY: Self = Self::Packed(&[]);
}

impl<T> Clone for Value<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Value<'_, T> {}

/// A value on its way into the keyspace.
pub enum NewValue<'a, T> {
    Packed(std::borrow::Cow<'a, [u8]>),
    Large(T),
}

impl<T> NewValue<'_, T> {
    pub fn as_value(&self) -> Value<'_, T> {
        match self {
            Self::Packed(bytes) => Value::Packed(bytes),
            Self::Large(large) => Value::Large(large),
        }
    }
}
