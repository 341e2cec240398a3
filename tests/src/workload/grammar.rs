//! Expands the templates in `families/` at random.
//!
//! A line is either a rule, `name = template`, or a template of commands. `#` at its start makes it a comment.
//!
//! | In a template | Gives |
//! |---|---|
//! | `a \| b`, `(a \| b)` | one of them; `3* a` makes that one, or a whole line, three times as likely |
//! | `[a]` | `a`, half of the time |
//! | `{a}`, `#{a}`, `+{a}` | `a` one to four times; the same after their number; up to 300 times |
//! | `<name>`, `<-3..9>`, `<v*70>` | a rule's template; a number up to and with the last; 70 times `v` |
//! | `\[`, `\xff`, `""` | that character; that byte; an empty word |
//! | `a ; b` | two commands |
//! | `a => unordered` | a command whose replies are compared in that way: see `interop/differential` |

use std::collections::HashMap;

use fastrand::Rng;

#[derive(Default)]
pub struct Grammar {
    rules: HashMap<&'static str, &'static str>,
}

impl Grammar {
    /// Learns the rules of a file, and returns its other lines.
    pub fn read(&mut self, file: &'static str) -> Vec<&'static str> {
        let mut templates = Vec::new();
        for line in file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(" = ").filter(|(name, _)| !name.contains(' ')) {
                Some((name, rule)) => assert!(self.rules.insert(name, rule).is_none(), "two rules are named {name}"),
                None => templates.push(line),
            }
        }
        templates
    }

    /// Escapes are left as they are, for [`unescape`].
    pub fn expand(&self, template: &str, rng: &mut Rng) -> String {
        let mut choices = Vec::new();
        let mut rest = template;
        while let Some(bar) = find_outside_brackets(rest, '|') {
            choices.push(&rest[..bar]);
            rest = &rest[bar + 1..];
        }
        choices.push(rest);

        let mut rest = choose(&choices, rng);
        let mut text = String::new();
        while let Some(first) = rest.chars().next() {
            let brackets = [("#{", '}'), ("+{", '}'), ("{", '}'), ("[", ']'), ("(", ')'), ("<", '>')];
            let Some((opener, closer)) = brackets.into_iter().find(|(opener, _)| rest.starts_with(opener)) else {
                let literal;
                (literal, rest) = rest.split_at(if first == '\\' { 2 } else { 1 });
                text += literal;
                continue;
            };
            rest = &rest[opener.len()..];
            let end = find_outside_brackets(rest, closer).unwrap_or_else(|| panic!("no {closer} in {template}"));
            text += &self.expand_group(opener, &rest[..end], rng);
            rest = &rest[end + 1..];
        }
        text
    }

    fn expand_group(&self, opener: &str, inside: &str, rng: &mut Rng) -> String {
        let times = match opener {
            "<" => return self.expand_name(inside, rng),
            "(" => 1,
            "[" => rng.usize(0..=1),
            "+{" => rng.usize(1..=300),
            _ => rng.usize(1..=4),
        };
        let count = (opener == "#{").then(|| times.to_string());
        count.into_iter().chain((0..times).map(|_| self.expand(inside, rng))).collect::<Vec<_>>().join(" ")
    }

    fn expand_name(&self, name: &str, rng: &mut Rng) -> String {
        let number = |digits: &str| digits.parse::<i64>().expect("a number");
        if let Some((first, last)) = name.split_once("..") {
            rng.i64(number(first)..=number(last)).to_string()
        } else if let Some((text, times)) = name.split_once('*') {
            text.repeat(number(times) as usize)
        } else {
            self.expand(self.rules.get(name).unwrap_or_else(|| panic!("no rule is named {name}")), rng)
        }
    }
}

/// One of the choices, without its weight.
pub fn choose<'a>(choices: &[&'a str], rng: &mut Rng) -> &'a str {
    let weighted = choices.iter().map(|choice| choice.trim()).flat_map(|choice| {
        let weight = choice.split_once("* ").and_then(|(weight, rest)| Some((weight.parse().ok()?, rest)));
        let (weight, rest) = weight.unwrap_or((1, choice));
        std::iter::repeat_n(rest, weight)
    });
    rng.choice(weighted.collect::<Vec<_>>()).expect("there is a choice")
}

pub fn unescape(word: &str) -> Vec<u8> {
    let mut rest = if word == "\"\"" { b"" } else { word.as_bytes() };
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return bytes,
            [b'\\', b'x', high, low, rest @ ..] => {
                (u8::from_str_radix(&String::from_utf8_lossy(&[*high, *low]), 16).expect("two hex digits"), rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
    }
}

fn find_outside_brackets(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == wanted && depth == 0 => return Some(at),
            '\\' => _ = characters.next(),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    None
}
