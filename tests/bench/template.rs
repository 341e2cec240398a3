//! Requests with numbers that change from one to the next, made by patching digits into encoded bytes.

use picket_protocol::resp::encode_command;

pub struct Template {
    bytes: Vec<u8>,
    holes: Vec<Hole>,
    commands: usize,
    rng: fastrand::Rng,
    turn: u64,
}

struct Hole {
    digits: std::ops::Range<usize>,
    number: Number,
}

#[derive(Clone, Copy)]
enum Number {
    Random { least: u64, bound: u64 },
    InTurn { bound: u64 },
}

/// Stands for a digit until the command is encoded.
const BLANK: u8 = 0;

impl Template {
    pub fn new(text: &str) -> Self {
        let mut bytes = Vec::new();
        let mut numbers = Vec::new();
        for command in text.split(" ; ") {
            let words: Vec<_> = command.split_whitespace().map(|word| expand(word, &mut numbers)).collect();
            encode_command(&mut bytes, words);
        }
        let mut blanks = (0..bytes.len()).filter(|&at| bytes[at] == BLANK);
        let hole = |(width, number): (usize, Number)| {
            let end = blanks.nth(width - 1).expect("each number has its blanks") + 1;
            Hole { digits: end - width..end, number }
        };
        let holes = numbers.into_iter().map(hole).collect();
        Self { bytes, holes, commands: text.split(" ; ").count(), rng: fastrand::Rng::new(), turn: 0 }
    }

    /// Says how many commands that was, and so how many replies it gets.
    pub fn append_to(&mut self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        for hole in &self.holes {
            let mut number = match hole.number {
                Number::Random { least, bound } => self.rng.u64(least..bound),
                Number::InTurn { bound } => self.turn % bound,
            };
            for digit in out[start..][hole.digits.clone()].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        }
        self.turn += 1;
        self.commands
    }
}

fn expand(word: &str, numbers: &mut Vec<(usize, Number)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    // A `>` that closes nothing is itself, as in XREADGROUP.
    let brackets: &[char] = if word.contains('<') { &['<', '>'] } else { &[] };
    for (index, part) in word.split(brackets).enumerate() {
        let (kind, size) = part.split_once(':').unwrap_or((part, "0"));
        let size = || size.parse::<u64>().expect("a placeholder's size is a number");
        let (width, number) = match kind {
            _ if index % 2 == 0 => {
                bytes.extend(part.bytes());
                continue;
            }
            "v" => {
                bytes.resize(bytes.len() + size() as usize, b'v');
                continue;
            }
            "r" => (10, Number::Random { least: 0, bound: size() }),
            "i" => (10, Number::InTurn { bound: size() }),
            "s" => (5, Number::Random { least: 10_000, bound: 100_000 }),
            _ => panic!("<{part}> is no placeholder"),
        };
        bytes.resize(bytes.len() + width, BLANK);
        numbers.push((width, number));
    }
    bytes
}
