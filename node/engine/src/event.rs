//! The names and classes of keyspace events, and the setting that chooses among them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub class: EventClass,
    pub name: &'static str,
}

impl Event {
    pub const DELETED: Self = Self::generic("del");
    pub const EXPIRED: Self = Self { class: EventClass::Expired, name: "expired" };
    pub const EVICTED: Self = Self { class: EventClass::Evicted, name: "evicted" };
    pub const NEW_KEY: Self = Self { class: EventClass::New, name: "new" };
    pub const KEY_MISS: Self = Self { class: EventClass::KeyMiss, name: "keymiss" };

    pub const fn generic(name: &'static str) -> Self {
        Self { class: EventClass::Generic, name }
    }
}

/// In the order of `EventFilter::LETTERS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Expired,
    Evicted,
    Stream,
    Module,
    New,
    /// Not a class of events: whether they are published by key.
    Keyspace,
    /// Not a class of events: whether they are published by name.
    Keyevent,
    KeyMiss,
    /// No letter turns it on.
    Unpublished,
}

/// The value of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventFilter(u16);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")]
pub struct InvalidEventClass;

impl EventFilter {
    const LETTERS: &str = "g$lshzxetdnKEm";
    /// What `A` stands for.
    const ALL: u16 = (1 << EventClass::New as u16) - 1;

    #[inline]
    pub fn has(self, class: EventClass) -> bool {
        self.0 >> class as u16 & 1 == 1
    }
}

impl FromStr for EventFilter {
    type Err = InvalidEventClass;

    fn from_str(letters: &str) -> Result<Self, InvalidEventClass> {
        letters.chars().try_fold(Self(0), |filter, letter| match letter {
            'A' => Ok(Self(filter.0 | Self::ALL)),
            _ => Self::LETTERS.find(letter).map(|bit| Self(filter.0 | 1 << bit)).ok_or(InvalidEventClass),
        })
    }
}

impl fmt::Display for EventFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, rest) = if self.0 & Self::ALL == Self::ALL { ("A", self.0 & !Self::ALL) } else { ("", self.0) };
        let letters = Self::LETTERS.char_indices().filter(|(bit, _)| rest >> bit & 1 == 1).map(|(_, letter)| letter);
        write!(f, "{all}{}", letters.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_prints_as_redis_prints_it() {
        for (set, shown) in [("KA", "AK"), ("EA", "AE"), ("gKE", "gKE"), ("zEl$", "$lzE"), ("", "")] {
            assert_eq!(set.parse::<EventFilter>().unwrap().to_string(), shown);
        }
        assert_eq!("Kq".parse::<EventFilter>(), Err(InvalidEventClass));
    }
}
