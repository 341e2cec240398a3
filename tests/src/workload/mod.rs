//! Seeded random commands of every family, with wrong types, bad arguments, extreme numbers and binary keys.

mod grammar;

use std::fmt;

use fastrand::Rng;
use grammar::{Grammar, choose, unescape};
use picket_protocol::resp::encode_command;

/// Rules for all, and commands that turn up in every round.
const COMMON: &str = include_str!("families/common.txt");

/// A Redis that is sent these gives the same replies, however fast either server is.
const REPEATABLE: &[&str] = &[
    include_str!("families/keys.txt"),
    include_str!("families/strings.txt"),
    include_str!("families/bitmaps.txt"),
    include_str!("families/lists.txt"),
    include_str!("families/hashes.txt"),
    include_str!("families/streams.txt"),
    include_str!("families/sets.txt"),
    include_str!("families/sorted_sets.txt"),
    include_str!("families/places.txt"),
    include_str!("families/sorting.txt"),
    include_str!("families/hyperloglogs.txt"),
    include_str!("families/scripts.txt"),
];

/// What these do hangs on the clock or on chance, or Redis lacks them.
const UNREPEATABLE: &str = include_str!("families/unrepeatable.txt");

pub struct Workload {
    grammar: Grammar,
    common: Vec<&'static str>,
    families: Vec<Vec<&'static str>>,
}

pub struct Request {
    pub words: Vec<Vec<u8>>,
    /// How two servers' replies are to be compared. Empty for byte by byte.
    pub comparison: String,
}

impl Workload {
    /// For comparing replies with Redis's.
    pub fn repeatable() -> Self {
        let mut grammar = Grammar::default();
        let common = grammar.read(COMMON);
        let families = REPEATABLE.iter().map(|file| grammar.read(file)).collect();
        Self { grammar, common, families }
    }

    /// For comparing copies of the data.
    pub fn everything() -> Self {
        let mut workload = Self::repeatable();
        workload.common.extend(workload.grammar.read(UNREPEATABLE));
        workload
    }

    /// Scripts of a command or a few. They dwell on two families, so that their values have time to grow.
    pub fn round(&self, seed: u64, scripts: usize) -> impl Iterator<Item = Vec<Request>> {
        let mut rng = Rng::with_seed(seed);
        let main = seed as usize % self.families.len();
        let other = rng.usize(..self.families.len());
        (0..scripts).map(move |_| {
            let templates = match rng.u8(..10) {
                0 => &self.common,
                1..3 => &self.families[other],
                _ => &self.families[main],
            };
            let text = self.grammar.expand(choose(templates, &mut rng), &mut rng);
            let mut script: Vec<_> = text.split(" ; ").map(Request::parse).collect();
            if script.len() == 1 { script.remove(0).vary(&mut rng) } else { script }
        })
    }
}

impl Request {
    pub fn parse(text: &str) -> Self {
        let (words, comparison) = text.split_once("=>").unwrap_or((text, ""));
        Self { words: words.split_whitespace().map(unescape).collect(), comparison: comparison.trim().to_owned() }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_command(&mut bytes, &self.words);
        bytes
    }

    /// Now and then spoils the request, puts it in a transaction, or shows whether WATCH sees a change in it.
    fn vary(mut self, rng: &mut Rng) -> Vec<Self> {
        if rng.u8(..8) == 0 {
            self.spoil(rng);
        }
        let multi = Self::parse("MULTI");
        let exec = Self::parse(&format!("EXEC => {}", self.comparison));
        match (rng.u8(..20), self.words.get(1)) {
            (0, _) => vec![multi, self, exec],
            (1, Some(key)) => {
                let watch = Self { words: vec![b"WATCH".to_vec(), key.clone()], comparison: String::new() };
                vec![watch, self, multi, exec]
            }
            _ => vec![self],
        }
    }

    /// It never makes up a number, which could be a deadline so near, or a wait so long, that timing would matter.
    fn spoil(&mut self, rng: &mut Rng) {
        const JUNK: [&[u8]; 6] = [b"junk", b"", b"1x", b"1 ", b"-", b"\xfe\xff"];
        let junk = rng.choice(JUNK).expect("there is junk").to_vec();
        let at = rng.usize(1..=self.words.len());
        match rng.u8(..5) {
            0 | 1 if at < self.words.len() => self.words[at] = junk,
            2 => self.words.truncate(at),
            3 => self.words.iter_mut().for_each(|word| word.make_ascii_lowercase()),
            _ => self.words.push(junk),
        }
    }
}

/// As it could be typed.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |word: &Vec<u8>| match word.escape_ascii().to_string() {
            text if text.is_empty() || text.contains([' ', '\\']) => format!("\"{text}\""),
            text => text,
        };
        f.write_str(&self.words.iter().map(typed).collect::<Vec<_>>().join(" "))
    }
}
