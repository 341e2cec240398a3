//! Redis's glob patterns, over bytes: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

/// Takes at most the product of the two lengths in steps, whatever the pattern.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star need ever take more: the pattern after it, and the text that it has left.
    let mut retry = None;
    loop {
        if let [b'*', after_star @ ..] = pattern {
            (pattern, retry) = (after_star, Some((after_star, text)));
            if pattern.is_empty() {
                return true;
            }
            continue;
        }
        let [byte, rest @ ..] = text else { return pattern.is_empty() };
        match (match_one(pattern, *byte), retry) {
            (Some(next), _) => (pattern, text) = (next, rest),
            (None, Some((after_star, [_, left @ ..]))) => {
                (pattern, text, retry) = (after_star, left, Some((after_star, left)));
            }
            (None, _) => return false,
        }
    }
}

/// The rest of the pattern, if its first element accepts `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = search_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => search_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// Whether a class has `byte`, and the pattern after it. One that is never closed runs to the end.
fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (is_member, class),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (*from..=*to).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_element_matches_and_refuses() {
        for (pattern, accepted, refused) in [
            ("a*b*c", "a-b-b-c", "a-b-c-"),
            ("h?llo", "hello", "hllo"),
            ("[-+]sdown", "+sdown", "sdown"),
            ("[z-a]", "m", "M"),
            ("[^a-c]x", "dx", "bx"),
            (r"\*[\]]", "*]", "a]"),
            ("x[ab", "xb", "xab"),
            (r"end\", r"end\", "end"),
            ("", "", "a"),
        ] {
            assert!(matches(pattern.as_bytes(), accepted.as_bytes()), "{pattern} {accepted}");
            assert!(!matches(pattern.as_bytes(), refused.as_bytes()), "{pattern} {refused}");
        }
    }

    #[test]
    fn many_stars_take_no_exponential_time() {
        assert!(!matches(("a*".repeat(200) + "b").as_bytes(), &[b'a'; 2000]));
    }
}
