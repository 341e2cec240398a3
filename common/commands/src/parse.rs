//! Reads arguments, with Redis's errors.

use picket_protocol::resp::{Args, parse_integer};
use rustc_apfloat::{Float, ieee};

use crate::{Error, Millis, Outcome};

#[inline]
pub fn integer(word: &[u8]) -> Outcome<i64> {
    parse_integer(word).ok_or(Error::NOT_INTEGER)
}

/// Anything but an integer from `least` to `most` gets Redis's general errors.
pub fn integer_in(word: &[u8], least: i64, most: i64) -> Outcome<i64> {
    match integer(word)? {
        number if (least..=most).contains(&number) => Ok(number),
        _ => Err(format!("ERR value is out of range, value must between {least} and {most}").into()),
    }
}

/// Anything but an integer from `least` up gets `error`.
pub fn at_least(word: &[u8], least: usize, error: &'static str) -> Outcome<usize> {
    let number = parse_integer(word).and_then(|number| usize::try_from(number).ok());
    number.filter(|&number| number >= least).ok_or(Error::new(error))
}

/// A count that may be zero.
pub fn count(word: &[u8]) -> Outcome<usize> {
    at_least(word, 0, "ERR value is out of range, must be positive")
}

pub fn cursor(word: &[u8]) -> Outcome<u64> {
    str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(Error::new("ERR invalid cursor"))
}

/// It may be infinite if it is spelled so, and is never NaN.
#[inline]
pub fn float(word: &[u8]) -> Outcome<f64> {
    if let Some(whole) = parse_integer(word) {
        return Ok(whole as f64);
    }
    let number = spelled_float(word).ok_or(Error::NOT_FLOAT)?;
    let mut digits = word.iter().take_while(|byte| !b"eEpP".contains(byte));
    let is_out_of_range = (number.is_infinite() || number == 0.0) && digits.any(|byte| matches!(byte, b'1'..=b'9'));
    if is_out_of_range { Err(Error::NOT_FLOAT) } else { Ok(number) }
}

/// As Redis reads the bound of a range: blanks may lead, nothing is zero, and too much is infinite.
#[inline]
pub fn loose_float(word: &[u8]) -> Option<f64> {
    match parse_integer(word) {
        Some(whole) => Some(whole as f64),
        None if word.is_empty() => Some(0.0),
        None => spelled_float(word.trim_ascii_start()),
    }
}

/// Decimal or hexadecimal, and never NaN.
fn spelled_float(word: &[u8]) -> Option<f64> {
    let text = str::from_utf8(word).ok()?;
    let from_hexadecimal = || hexadecimal::<ieee::Double>(text).map(|number| f64::from_bits(number.to_bits() as u64));
    text.parse().ok().or_else(from_hexadecimal).filter(|number: &f64| !number.is_nan())
}

/// A number as C spells it in base 16, such as `0x1.8p3` or `-0xff`.
pub fn hexadecimal<F: Float>(text: &str) -> Option<F> {
    let is_hexadecimal = matches!(text.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'x' | b'X', ..]);
    let exponent = if text.contains(['p', 'P']) { "" } else { "p0" };
    is_hexadecimal.then(|| [text, exponent].concat().parse().ok())?
}

/// The deadline of a blocking command, from its timeout in seconds. `None` means for ever.
pub fn timeout_seconds(word: &[u8], now: Millis) -> Outcome<Option<Millis>> {
    let seconds = float(word).map_err(|_| Error::new("ERR timeout is not a float or out of range"))?;
    timeout((seconds * 1000.0).ceil() as i64, now)
}

/// The same from a timeout in milliseconds.
pub fn timeout_millis(word: &[u8], now: Millis) -> Outcome<Option<Millis>> {
    timeout(parse_integer(word).ok_or(Error::new("ERR timeout is not an integer or out of range"))?, now)
}

fn timeout(millis: i64, now: Millis) -> Outcome<Option<Millis>> {
    if millis < 0 {
        return Err(Error::new("ERR timeout is negative"));
    }
    let deadline = millis.checked_add_unsigned(now).ok_or(Error::new("ERR timeout is out of range"))?;
    Ok((millis > 0).then_some(deadline as Millis))
}

/// How a command states a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeUnit {
    pub fn from_option(option: &[u8]) -> Option<Self> {
        match option {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Millis),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    /// A time before 1970 comes out as zero.
    #[inline]
    pub fn deadline(self, amount: i64, now: Millis) -> Outcome<Millis> {
        let millis =
            amount.checked_mul(self.scale().into()).and_then(|millis| millis.checked_add_unsigned(self.base(now)));
        millis.map(|millis| millis.max(0) as Millis).ok_or(Error::EXPIRE_TIME)
    }

    /// A deadline as TTL and its kin give it, rounded to the nearest unit.
    pub fn amount(self, deadline: Millis, now: Millis) -> i64 {
        let scale = Millis::from(self.scale());
        ((deadline.saturating_sub(self.base(now)) + scale / 2) / scale) as i64
    }

    fn scale(self) -> u32 {
        if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 }
    }

    fn base(self, now: Millis) -> Millis {
        if matches!(self, Self::Seconds | Self::Millis) { now } else { 0 }
    }
}

/// A word in upper case, to be matched against the names of options: `match &*keyword(word) { b"NX" => ... }`.
pub struct Keyword {
    letters: [u8; 24],
    len: usize,
}

/// A word that is too long to be any option's name comes out empty.
#[inline]
pub fn keyword(word: &[u8]) -> Keyword {
    let mut keyword = Keyword { letters: [0; 24], len: 0 };
    if let Some(letters) = keyword.letters.get_mut(..word.len()) {
        letters.iter_mut().zip(word).for_each(|(letter, byte)| *letter = byte.to_ascii_uppercase());
        keyword.len = word.len();
    }
    keyword
}

impl std::ops::Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.letters[..self.len]
    }
}

/// The next word, which an option needs.
#[inline]
pub fn value<'a>(args: &mut Args<'a>) -> Outcome<&'a [u8]> {
    args.next().ok_or(Error::SYNTAX)
}

/// The next `count` words, which an option needs.
pub fn values<'a>(args: &mut Args<'a>, count: usize) -> Outcome<Args<'a>> {
    if args.len() < count {
        return Err(Error::SYNTAX);
    }
    Ok(std::mem::replace(args, args.from(count)).slice(0..count))
}

/// The two words after LIMIT.
pub fn offset_and_count(args: &mut Args) -> Outcome<(i64, i64)> {
    let words = values(args, 2)?;
    Ok((integer(&words[0])?, integer(&words[1])?))
}

/// The items from `start` to `stop` inclusive, where negative numbers count from the end, as LRANGE has it.
pub fn index_range(start: i64, stop: i64, len: usize) -> std::ops::Range<usize> {
    let absolute = |index: i64| if index < 0 { index.saturating_add_unsigned(len as u64) } else { index };
    let clamp = |index: i64| index.clamp(0, len as i64) as usize;
    let end = clamp(absolute(stop).saturating_add(1));
    clamp(absolute(start)).min(end)..end
}

/// The words of LMPOP and ZMPOP, and those after the timeout of their blocking forms.
pub struct MultiPop<'a, End> {
    pub keys: Args<'a>,
    pub end: End,
    pub count: usize,
}

impl<'a, End> MultiPop<'a, End> {
    pub fn parse(args: Args<'a>, parse_end: fn(&[u8]) -> Outcome<End>) -> Outcome<Self> {
        let key_count = at_least(&args[0], 1, "ERR numkeys should be greater than 0")?;
        let end = parse_end(args.get(key_count + 1).ok_or(Error::SYNTAX)?)?;
        let mut options = args.from(key_count + 2);
        let mut count = None;
        while let Some(option) = options.next() {
            if count.is_some() || !option.eq_ignore_ascii_case(b"COUNT") {
                return Err(Error::SYNTAX);
            }
            count = Some(at_least(value(&mut options)?, 1, "ERR count should be greater than 0")?);
        }
        Ok(Self { keys: args.slice(1..key_count + 1), end, count: count.unwrap_or(1) })
    }
}
