//! Splits a typed line into words, with the quoting of inline commands and of `redis.conf`.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unbalanced quotes")]
pub struct UnbalancedQuotes;

pub fn split_words(mut line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Ok(words);
        }
        let bare = line.iter().take_while(|byte| !byte.is_ascii_whitespace() && !b"\"'".contains(byte)).count();
        let mut word = line[..bare].to_vec();
        line = match &line[bare..] {
            [quote @ (b'"' | b'\''), quoted @ ..] => unquote(*quote, quoted, &mut word)?,
            rest => rest,
        };
        words.push(word);
    }
}

/// Appends the text up to the closing quote to `word`, and returns what follows it.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8], UnbalancedQuotes> {
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if let Ok(byte) = hex::decode([*high, *low]) => (byte[0], rest),
            (b'"', [b'\\', letter, rest @ ..]) => (escaped(*letter), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte != quote => (*byte, rest),
            (_, [_, rest @ ..]) if rest.first().is_none_or(u8::is_ascii_whitespace) => return Ok(rest),
            _ => return Err(UnbalancedQuotes),
        };
        word.push(byte);
        text = rest;
    }
}

fn escaped(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_escapes_decode() {
        let words = split_words(br#"  set "a\x41\n\"" 'it\'s \n' "" x"y z" "#).unwrap();
        assert_eq!(words, [b"set".as_slice(), b"aA\n\"", b"it's \\n", b"", b"xy z"]);
    }

    #[test]
    fn a_quote_must_close_and_end_its_word() {
        for line in [r#""a"#, "'a", r#""a"b"#, r#""a\"#] {
            assert_eq!(split_words(line.as_bytes()), Err(UnbalancedQuotes), "{line}");
        }
    }
}
