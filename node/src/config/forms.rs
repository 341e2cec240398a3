//! How single values are written: in Redis's units and spelling, and refused in its words.

use std::fmt::Display;
use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use picket_protocol::size;
use picket_runtime::link::Secret;

pub(super) trait Form<T> {
    /// `current` lets a text change part of a value.
    fn parse(&self, text: &str, current: Option<&T>) -> Result<T, String>;

    /// The text that `CONFIG GET` gives, which parses to the same value.
    fn show(&self, value: &T) -> String;

    /// What stands for the value in the help.
    fn syntax(&self) -> String;

    /// Whether the value may be given as several words, without quotes.
    fn is_list(&self) -> bool {
        false
    }
}

/// One of some names. A value with several is shown by its first.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Choice<T> {
    fn names(&self) -> Vec<&'static str> {
        self.0.iter().filter(|(name, value)| self.show(value) == *name).map(|&(name, _)| name).collect()
    }
}

impl<T: Copy + PartialEq> Form<T> for Choice<T> {
    fn parse(&self, text: &str, _: Option<&T>) -> Result<T, String> {
        let found = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let refusal = || format!("argument(s) must be one of the following: {}", self.names().join(", "));
        found.map(|&(_, value)| value).ok_or_else(refusal)
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, named)| named == value).expect("each value of a choice has a name").0.into()
    }

    fn syntax(&self) -> String {
        self.names().join("|")
    }
}

/// A type that reads and shows itself, with what stands for it in the help.
pub(super) struct Parsed(pub &'static str);

impl<T: FromStr<Err: Display> + Display> Form<T> for Parsed {
    fn parse(&self, text: &str, _: Option<&T>) -> Result<T, String> {
        text.parse().map_err(|error: T::Err| error.to_string())
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn syntax(&self) -> String {
        self.0.into()
    }
}

pub(super) struct Flag;

const YES_OR_NO: Choice<bool> = Choice(&[("yes", true), ("no", false)]);

impl Form<bool> for Flag {
    fn parse(&self, text: &str, _: Option<&bool>) -> Result<bool, String> {
        YES_OR_NO.parse(text, None).map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn show(&self, value: &bool) -> String {
        YES_OR_NO.show(value)
    }

    fn syntax(&self) -> String {
        YES_OR_NO.syntax()
    }
}

/// A whole number within a range.
pub(super) struct Number<R>(pub R);

impl<T: TryFrom<i64> + Display, R: RangeBounds<i64>> Form<T> for Number<R> {
    fn parse(&self, text: &str, _: Option<&T>) -> Result<T, String> {
        let number: i64 = text.parse().map_err(|_| "argument couldn't be parsed into an integer")?;
        T::try_from(number).ok().filter(|_| self.0.contains(&number)).ok_or_else(|| {
            let least = if let Bound::Included(&least) = self.0.start_bound() { least } else { i64::MIN };
            let widest = (0..63).map(|bits| i64::MAX >> bits).find(|&most| T::try_from(most).is_ok());
            let most = if let Bound::Included(&most) = self.0.end_bound() { Some(most) } else { widest };
            out_of_range(least, most.unwrap_or(least))
        })
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn syntax(&self) -> String {
        "NUMBER".into()
    }
}

fn out_of_range(least: impl Display, most: i64) -> String {
    format!("argument must be between {least} and {most} inclusive")
}

/// A size of at least so many bytes: `1k` is 1000, `1kb` is 1024, and likewise `m` and `g`.
pub(super) struct Bytes(pub usize);

impl Form<usize> for Bytes {
    fn parse(&self, text: &str, _: Option<&usize>) -> Result<usize, String> {
        let bytes = size::parse(text).ok_or("argument must be a memory value")? as usize;
        if bytes < self.0 { Err(out_of_range(self.0, i64::MAX)) } else { Ok(bytes) }
    }

    fn show(&self, value: &usize) -> String {
        value.to_string()
    }

    fn syntax(&self) -> String {
        "BYTES".into()
    }
}

/// At least so many seconds.
pub(super) struct Seconds(pub i64);

/// At least so many milliseconds.
pub(super) struct Millis(pub i64);

/// Keeps any sum of a duration and the time far from overflow.
const LONGEST: i64 = i32::MAX as i64;

impl Form<Duration> for Seconds {
    fn parse(&self, text: &str, _: Option<&Duration>) -> Result<Duration, String> {
        Number(self.0..=LONGEST).parse(text, None).map(Duration::from_secs)
    }

    fn show(&self, value: &Duration) -> String {
        value.as_secs().to_string()
    }

    fn syntax(&self) -> String {
        "SECONDS".into()
    }
}

impl Form<Duration> for Millis {
    fn parse(&self, text: &str, _: Option<&Duration>) -> Result<Duration, String> {
        Number(self.0..=LONGEST).parse(text, None).map(Duration::from_millis)
    }

    fn show(&self, value: &Duration) -> String {
        value.as_millis().to_string()
    }

    fn syntax(&self) -> String {
        "MILLISECONDS".into()
    }
}

/// A name that is safe to print in a line of a protocol.
pub(super) struct Text;

impl Form<String> for Text {
    fn parse(&self, text: &str, _: Option<&String>) -> Result<String, String> {
        let is_one_word = !text.contains(|c: char| c.is_whitespace() || c.is_control());
        if is_one_word { Ok(text.into()) } else { Err("argument must be one word".into()) }
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    fn syntax(&self) -> String {
        "NAME".into()
    }
}

pub(super) struct FileName;

impl Form<String> for FileName {
    fn parse(&self, text: &str, _: Option<&String>) -> Result<String, String> {
        let is_name = std::path::Path::new(text).file_name().is_some_and(|name| name == text);
        if is_name { Ok(text.into()) } else { Err("argument can't be a path, just a filename".into()) }
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    fn syntax(&self) -> String {
        "FILENAME".into()
    }
}

pub(super) struct Path;

impl Form<PathBuf> for Path {
    fn parse(&self, text: &str, _: Option<&PathBuf>) -> Result<PathBuf, String> {
        if text.is_empty() { Err("argument must be a path".into()) } else { Ok(text.into()) }
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }

    fn syntax(&self) -> String {
        "PATH".into()
    }
}

pub(super) struct Password;

impl Form<Option<Secret>> for Password {
    fn parse(&self, text: &str, _: Option<&Option<Secret>>) -> Result<Option<Secret>, String> {
        Ok(Secret::new(text))
    }

    fn show(&self, value: &Option<Secret>) -> String {
        value.as_ref().map_or("", Secret::expose).into()
    }

    fn syntax(&self) -> String {
        "SECRET".into()
    }
}

/// Empty text is no value.
pub(super) struct Optional<F>(pub F);

impl<T, F: Form<T>> Form<Option<T>> for Optional<F> {
    fn parse(&self, text: &str, _: Option<&Option<T>>) -> Result<Option<T>, String> {
        (!text.is_empty()).then(|| self.0.parse(text, None)).transpose()
    }

    fn show(&self, value: &Option<T>) -> String {
        value.as_ref().map(|value| self.0.show(value)).unwrap_or_default()
    }

    fn syntax(&self) -> String {
        self.0.syntax()
    }
}
