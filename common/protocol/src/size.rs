//! Sizes as settings and INFO spell them.

const UNITS: [(&str, i64); 8] = [
    ("", 1),
    ("b", 1),
    ("k", 1_000),
    ("kb", 1 << 10),
    ("m", 1_000_000),
    ("mb", 1 << 20),
    ("g", 1_000_000_000),
    ("gb", 1 << 30),
];

/// The number of bytes in a text such as `100`, `1k` or `2GB`. As in Redis, it must fit an `i64`.
pub fn parse(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (_, factor) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    factor.checked_mul(digits.parse().ok()?).map(i64::cast_unsigned)
}

/// As INFO shows it, such as `1.50M`.
pub fn human(bytes: usize) -> String {
    match (bytes.max(1).ilog2() / 10).min(5) {
        0 => format!("{bytes}B"),
        power => format!("{:.2}{}", bytes as f64 / 1024_f64.powi(power as i32), char::from(b"BKMGTP"[power as usize])),
    }
}
