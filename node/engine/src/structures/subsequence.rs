//! The longest common subsequence of two strings.
//!
//! The usual table of lengths rises by at most one from a cell to the next, so a row is kept as a bit a cell, and one
//! addition works out 64 cells (Crochemore and others, 2001).

/// A stretch of the subsequence that is unbroken in both strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// Where it starts in the first string and in the second.
    pub starts: [usize; 2],
    pub len: usize,
}

/// From the last to the first. Where several subsequences are as long, it is the one that Redis picks.
pub fn longest_common(first: &[u8], second: &[u8]) -> Vec<Match> {
    let words = second.len().div_ceil(64);
    let table = rises(first, second, words);
    let mut row = first.len();
    let mut column = second.len();
    let mut matches = Vec::<Match>::new();
    while row > 0 && column > 0 {
        if first[row - 1] == second[column - 1] {
            let starts = [row - 1, column - 1];
            match matches.last_mut() {
                Some(last) if last.starts == [row, column] => *last = Match { starts, len: last.len + 1 },
                _ => matches.push(Match { starts, len: 1 }),
            }
            [row, column] = starts;
        } else if table[row * words + (column - 1) / 64] >> ((column - 1) % 64) & 1 == 0 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    matches
}

/// A row for each prefix of `first`. A zero bit marks a byte of `second` that makes the subsequence longer.
fn rises(first: &[u8], second: &[u8], words: usize) -> Vec<u64> {
    // Only the bytes of `first` get a row of places, so that these never outweigh the table. The others share row 0.
    let (mut row_of, mut rows) = ([0; 256], 1);
    for &byte in first {
        if row_of[usize::from(byte)] == 0 {
            (row_of[usize::from(byte)], rows) = (rows, rows + 1);
        }
    }
    let mut places = vec![0_u64; rows * words];
    for (column, &byte) in second.iter().enumerate() {
        places[row_of[usize::from(byte)] * words + column / 64] |= 1 << (column % 64);
    }
    let mut table = vec![u64::MAX; (first.len() + 1) * words];
    for (row, &byte) in first.iter().enumerate() {
        let (above, below) = table[row * words..].split_at_mut(words);
        let mut carry = false;
        for ((cell, above), places) in below.iter_mut().zip(&*above).zip(&places[row_of[usize::from(byte)] * words..]) {
            let sum;
            (sum, carry) = above.carrying_add(above & places, carry);
            *cell = sum | above & !places;
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plain_length(first: &[u8], second: &[u8]) -> usize {
        let mut row = vec![0; second.len() + 1];
        for byte in first {
            let above = row.clone();
            for (at, other) in second.iter().enumerate() {
                row[at + 1] = if byte == other { above[at] + 1 } else { row[at].max(above[at + 1]) };
            }
        }
        row[second.len()]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn the_matches_are_common_and_as_long_as_can_be(first in "[a-d]{0,150}", second in "[b-e]{0,150}") {
            let matches = longest_common(first.as_bytes(), second.as_bytes());
            for Match { starts: [one, other], len } in matches.iter().copied() {
                prop_assert_eq!(&first[one..][..len], &second[other..][..len]);
            }
            let length: usize = matches.iter().map(|found| found.len).sum();
            prop_assert_eq!(length, plain_length(first.as_bytes(), second.as_bytes()));
        }
    }
}
