//! Which words of a request are keys. Positions count the command's name as word 0.

use std::ops::Range;

use picket_protocol::resp::{Args, parse_integer};

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The word at this position says how many keys follow it.
    Counted(usize),
    /// A destination, then a count, then that many sources.
    StoreCounted,
    /// Found by reading the whole request, whose length suits the arity but which may be wrong in any other way.
    Custom(fn(Args) -> KeyPositions),
}

/// One key that may stand apart, then a run of them.
#[derive(Clone, Default)]
pub struct KeyPositions {
    pub lone: Option<usize>,
    pub run: Range<usize>,
    /// How many words stand between two keys of the run.
    pub gap: usize,
}

impl Keys {
    pub const FIRST: Self = Self::Range { first: 1, last: 1, step: 1 };
    pub const FIRST_TWO: Self = Self::Range { first: 1, last: 2, step: 1 };
    /// That of a subcommand.
    pub const SECOND: Self = Self::Range { first: 2, last: 2, step: 1 };
    pub const ALL: Self = Self::Range { first: 1, last: -1, step: 1 };
    pub const ALL_BUT_LAST: Self = Self::Range { first: 1, last: -2, step: 1 };
    pub const PAIRED: Self = Self::Range { first: 1, last: -1, step: 2 };

    /// Whether they run to the end of the request.
    #[inline]
    pub fn is_list(self) -> bool {
        matches!(self, Self::Range { last: ..0, .. })
    }

    /// A request that is wrong about its count has no counted keys. Its handler will say so.
    #[inline(always)]
    pub fn positions(self, request: Args) -> KeyPositions {
        let counted = |at: usize| {
            let count = request.get(at).and_then(parse_integer).and_then(|count| usize::try_from(count).ok());
            count.filter(|&count| count < request.len() - at).map_or(0..0, |count| at + 1..at + 1 + count)
        };
        match self {
            Self::None => KeyPositions::default(),
            Self::Range { first, last, step } => {
                let last = if last < 0 { request.len().saturating_add_signed(last) } else { last as usize };
                KeyPositions { lone: None, run: first..request.len().min(last + 1), gap: step - 1 }
            }
            Self::Counted(at) => KeyPositions { run: counted(at), ..KeyPositions::default() },
            Self::StoreCounted => KeyPositions { lone: Some(1), run: counted(2), gap: 0 },
            Self::Custom(find) => find(request),
        }
    }

    #[inline(always)]
    pub fn first<'a>(self, request: Args<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Range { first, .. } => request.get(first),
            _ => self.of(request).next(),
        }
    }

    #[inline(always)]
    pub fn of<'a>(self, request: Args<'a>) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        self.positions(request).map(move |position| request.at(position))
    }
}

impl Iterator for KeyPositions {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.lone.take().or_else(|| {
            let position = self.run.next()?;
            self.run.start += self.gap;
            Some(position)
        })
    }
}
