//! Times of day, as people read them.

use chrono::{DateTime, Utc};

/// `2027-01-02 09:30:00.250`, in UTC.
pub fn timestamp(unix_ms: u64) -> String {
    // A damaged log can hold any number as its time.
    let time = i64::try_from(unix_ms).ok().and_then(DateTime::from_timestamp_millis);
    time.unwrap_or(DateTime::<Utc>::MAX_UTC).format("%F %T%.3f").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_know_the_calendar() {
        assert_eq!(timestamp(0), "1970-01-01 00:00:00.000");
        assert_eq!(timestamp(1_709_251_199_250), "2024-02-29 23:59:59.250");
        assert_eq!(timestamp(1_798_761_600_000), "2027-01-01 00:00:00.000");
        assert_eq!(timestamp(u64::MAX), "+262142-12-31 23:59:59.999");
    }
}
