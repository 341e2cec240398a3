//! Numbers as Lua prints them.

/// As C's `%.*g` prints it.
pub fn format_number(number: f64, digits: usize) -> String {
    if !number.is_finite() {
        let sign = if number.is_sign_negative() { "-" } else { "" };
        return format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
    }
    if number.fract() == 0.0 && number != 0.0 && number.abs() < 10_f64.powi(digits as i32) {
        return (number as i64).to_string();
    }
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("it was printed with an exponent");
    match exponent.parse::<isize>().expect("an exponent is a number") {
        exponent if (-4..digits as isize).contains(&exponent) => {
            trimmed(&format!("{number:.*}", (digits as isize - 1 - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}
