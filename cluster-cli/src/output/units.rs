//! Quantities, as people like to read them.

use std::time::Duration;

use indicatif::HumanCount;
use picket_protocol::slot::SlotSet;
pub use picket_runtime::calendar::timestamp;

/// `1,234,567`.
pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// `9,999`, `12.3k`, `4.5M`.
pub fn brief(number: u64) -> String {
    match number {
        0..10_000 => count(number),
        10_000..1_000_000 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// `1 key`, `2,000 keys`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `512 B`, `1.5 MB`. A megabyte is 1024 kilobytes, as in `maxmemory 1mb`.
pub fn bytes(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
    let power = (bytes.checked_ilog(1024).unwrap_or(0) as usize).min(UNITS.len() - 1);
    let decimals = usize::from(power > 0);
    format!("{:.decimals$} {}", bytes as f64 / 1024_f64.powi(power as i32), UNITS[power])
}

/// `85 ms`, `1.5 s`, `2 min 5 s`, `3 h 20 min`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

pub fn millis(ms: u64) -> String {
    duration(Duration::from_millis(ms))
}

/// An [escaped](super::escaped) key, in quotes, and cut short if it would fill the screen.
pub fn key(escaped: &str) -> String {
    format!("\"{}\"", console::truncate_str(escaped, 200, "..."))
}

/// Empty for the first, which is the only one that most people use.
pub fn database(db: u32) -> String {
    if db == 0 { String::new() } else { db.to_string() }
}

/// The ranges, or the first of many.
pub fn slots(slots: &SlotSet) -> String {
    match slots.ranges() {
        [] => "none".to_owned(),
        [_] | [_, _] => slots.to_string(),
        [first, rest @ ..] => format!("{} +{} more", SlotSet::from_ranges([first.clone()]), rest.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_a_fitting_unit() {
        assert_eq!([0, 1023, 1536, 3 << 30].map(bytes), ["0 B", "1023 B", "1.5 KB", "3.0 GB"]);
        assert_eq!([85, 1500, 125_000, 12_000_000].map(millis), ["85 ms", "1.5 s", "2 min 5 s", "3 h 20 min"]);
        assert_eq!([1, 2000].map(|number| counted(number, "key")), ["1 key", "2,000 keys"]);
        assert_eq!(slots(&"0-9,20,30-39".parse().unwrap()), "0-9 +2 more");
    }
}
