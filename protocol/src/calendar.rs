//! Times of day, as people read them.

/// `2027-01-02 09:30:00.250`, in UTC.
pub fn timestamp(unix_ms: u64) -> String {
    let (days, ms) = (unix_ms / 86_400_000, unix_ms % 86_400_000);
    // Years that start in March have their leap day last, and repeat every 146,097 days.
    let (era, day) = ((days + 719_468) / 146_097, (days + 719_468) % 146_097);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let (year, day) = (era * 400 + year + u64::from(month >= 10), day - (153 * month + 2) / 5 + 1);
    let (month, hour, minute, second) = ((month + 2) % 12 + 1, ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{:03}", ms % 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_know_the_calendar() {
        assert_eq!(timestamp(0), "1970-01-01 00:00:00.000");
        assert_eq!(timestamp(1_709_251_199_250), "2024-02-29 23:59:59.250");
        assert_eq!(timestamp(1_798_761_600_000), "2027-01-01 00:00:00.000");
    }
}
