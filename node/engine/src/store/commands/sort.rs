//! Sorting the elements of a list, set or sorted set, by themselves or by what other keys hold.

use std::cmp::Ordering;
use std::ops::Range;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, KeyPositions, Keys, Millis, Outcome};
use picket_protocol::resp::{Args, Reply};
use picket_protocol::slot::{hash_tag, key_slot};

use crate::store::commands::{Command, Family};
use crate::store::keyspace::checksum::sample_members;
use crate::store::keyspace::{Db, Entry, Room};
use crate::store::types::hash::{Live, reap_field};
use crate::store::types::list::List;
use crate::store::types::set::Set;
use crate::store::types::sorted_set::SortedSet;
use crate::store::types::string::Str;
use crate::structures::packed;
use crate::structures::score_index::Direction;

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        Command::server(
            "sort",
            -2,
            |db, args, reply| sort(db, args, reply, true),
            "Returns or stores a collection's elements, sorted.",
        )
        .about(&["set", "sortedset", "list"])
        .with(Flags::WRITE.union(Flags::DENYOOM).union(Flags::DANGEROUS))
        .keys(Keys::Custom(sort_keys)),
        Command::server(
            "sort_ro",
            -2,
            |db, args, reply| sort(db, args, reply, false),
            "SORT without its option to store.",
        )
        .about(&["set", "sortedset", "list"])
        .with(Flags::READONLY.union(Flags::DANGEROUS))
        .keys(Keys::FIRST),
    ],
};

/// The most bytes that a run takes to say how long a string is.
const LONGEST_LENGTH: usize = 10;

/// Says what to fetch for an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Element,
    Nothing,
    /// The string at the key that has the element in its middle, or a field of the hash there.
    Key {
        before: &'a [u8],
        after: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

struct Sorting<'a> {
    by: Pattern<'a>,
    gets: Vec<Pattern<'a>>,
    is_alphabetic: bool,
    order: Direction,
    page: Range<usize>,
    destination: Option<&'a [u8]>,
}

/// An element, with what it is sorted by.
struct Row<'a> {
    number: f64,
    text: Option<&'a [u8]>,
    index: usize,
}

fn sort_keys(request: Args) -> KeyPositions {
    let mut at = 2;
    let mut run = 0..0;
    while at + 1 < request.len() {
        at += match &*keyword(&request[at]) {
            b"LIMIT" => 3,
            b"BY" | b"GET" => 2,
            b"STORE" => {
                run = at + 1..at + 2;
                2
            }
            _ => 1,
        };
    }
    KeyPositions { lone: Some(1), run, gap: 0 }
}

fn sort(db: &mut Db, args: Args, reply: &mut Reply, may_store: bool) -> Outcome {
    let mut sorting = Sorting::parse(db, args, may_store)?;
    // The order of a set differs from node to node, which neither the log nor a script should see.
    let needs_fixed_order = sorting.destination.is_some() || db.is_nested();
    let room = db.room();
    let copied = db.entry(&args[0]).map_or(Ok(Vec::new()), |entry| sorting.copy(entry, needs_fixed_order, &room))?;
    let elements = sorting.arrange(db, &copied)?;
    match sorting.destination {
        Some(destination) => {
            let mut values = Vec::new();
            sorting.fetch_all(db, &elements, |value| {
                let value = value.unwrap_or_default();
                if values.len() + value.len() + LONGEST_LENGTH > values.capacity() {
                    let capacity = 2 * values.len() + value.len() + LONGEST_LENGTH;
                    room.check(capacity)?;
                    values.reserve_exact(capacity - values.len());
                }
                packed::push(&mut values, value);
                Ok(())
            })?;
            room.check(values.len() + elements.len() * sorting.gets.len() * size_of::<&[u8]>())?;
            let values: Vec<_> = packed::strings(&values).collect();
            reply.count(values.len());
            db.note_result(sample_members(values.iter().zip(0_u32..).map(|(value, index)| (value, index.into()))));
            db.put_or_remove(destination, List::collect(values.into_iter(), &db.settings.packing), "sortstore");
        }
        None => {
            reply.array(elements.len() * sorting.gets.len());
            sorting.fetch_all(db, &elements, |value| {
                reply.bulk_or_null(value);
                Ok(())
            })?;
        }
    }
    Ok(())
}

impl<'a> Sorting<'a> {
    fn parse(db: &Db, args: Args<'a>, may_store: bool) -> Outcome<Self> {
        let mut by = Pattern::Element;
        let mut gets = Vec::new();
        let mut destination = None;
        let mut is_alphabetic = false;
        let mut order = Direction::Rising;
        let mut limit = (0, -1);
        let mut options = args.from(1);
        let mut is_unsorted = false;
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"ASC" => order = Direction::Rising,
                b"DESC" => order = Direction::Falling,
                b"ALPHA" => is_alphabetic = true,
                b"LIMIT" => limit = parse::offset_and_count(&mut options)?,
                b"STORE" if may_store => destination = Some(parse::value(&mut options)?),
                b"GET" => gets.push(Pattern::parse(parse::value(&mut options)?).check(db, &args[0], "GET")?),
                b"BY" => {
                    by = Pattern::parse(parse::value(&mut options)?).check(db, &args[0], "BY")?;
                    is_unsorted |= !matches!(by, Pattern::Key { .. });
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if gets.is_empty() {
            gets.push(Pattern::Element);
        }
        let start = limit.0.max(0) as usize;
        let page = start..usize::try_from(limit.1).map_or(usize::MAX, |count| start + count);
        Ok(Self { by: if is_unsorted { Pattern::Nothing } else { by }, gets, is_alphabetic, order, page, destination })
    }

    /// The elements as a run, so that other keys can be looked up. If they keep their order, only the page is copied.
    fn copy(&mut self, entry: &Entry, needs_fixed_order: bool, room: &Room) -> Outcome<Vec<u8>> {
        let mut run = Vec::new();
        let mut push = |element: &[u8]| packed::push(&mut run, element);
        let is_unsorted = matches!(self.by, Pattern::Nothing);
        let wanted = |count| if is_unsorted { self.order.part_of(0..count, self.page.clone()) } else { 0..count };
        // The run is in memory twice while it moves, and each element gets a slice, a row and a place in the page.
        let check_room = |copied: usize, count: usize| {
            room.check(copied * (2 * entry.memory() / count + 2 * size_of::<&[u8]>() + size_of::<Row>()))
        };
        if let Some(list) = entry.value::<List>() {
            let indexes = wanted(list.count());
            check_room(indexes.len(), list.count())?;
            list.elements_from(indexes.start).take(indexes.len()).for_each(push);
        } else if let Some(set) = entry.value::<SortedSet>() {
            let ranks = wanted(set.count());
            check_room(ranks.len(), set.count())?;
            set.range(ranks, Direction::Rising).for_each(|(name, _)| push(name));
        } else {
            let set = entry.value::<Set>().ok_or(Error::WRONG_TYPE)?;
            check_room(if needs_fixed_order { set.count() } else { wanted(set.count()).len() }, set.count())?;
            if is_unsorted && !needs_fixed_order {
                set.members().skip(self.page.start).take(self.page.len()).for_each(|member| push(&member));
                self.order = Direction::Rising;
                return Ok(run);
            }
            let mut members: Vec<_> = set.members().collect();
            if is_unsorted {
                self.by = Pattern::Element;
                self.is_alphabetic = true;
            } else if self.is_alphabetic && matches!(self.by, Pattern::Key { .. }) {
                // Elements of equal weight stay in this order.
                members.sort_unstable_by(|one, other| one[..].cmp(other));
            }
            members.iter().for_each(|member| push(member));
        }
        Ok(run)
    }

    /// The page of elements, in order.
    fn arrange<'e>(&self, db: &mut Db, copied: &'e [u8]) -> Outcome<Vec<&'e [u8]>> {
        let mut elements: Vec<_> = packed::strings(copied).collect();
        if let Pattern::Nothing = self.by {
            if self.order == Direction::Falling {
                elements.reverse();
            }
            return Ok(elements);
        }
        let mut key = Vec::new();
        let mut rows = Vec::with_capacity(elements.len());
        for (index, element) in elements.iter().enumerate() {
            let number =
                self.by.fetch(db, element, &mut key).filter(|_| !self.is_alphabetic).map_or(Ok(0.0), number)?;
            rows.push(Row { number, text: Some(element), index });
        }
        if self.is_alphabetic {
            for row in &mut rows {
                row.text = self.by.resolve(elements[row.index], &mut key, db.horizon(), |key| db.peek(key));
            }
        }
        keep_first(&mut rows, self.page.end, |one, other| {
            let by_weight = one.number.total_cmp(&other.number).then_with(|| one.text.cmp(&other.text));
            self.order.direct(by_weight).then(one.index.cmp(&other.index))
        });
        Ok(rows.iter().skip(self.page.start).map(|row| elements[row.index]).collect())
    }

    /// Patterns can repeat a value any number of times, so what they add to the elements' own size is limited.
    fn fetch_all(&self, db: &mut Db, elements: &[&[u8]], mut visit: impl FnMut(Option<&[u8]>) -> Outcome) -> Outcome {
        const OVERHEAD: usize = 8;
        let mut key = Vec::new();
        let mut room = db.longest_string();
        for element in elements {
            room = room.saturating_add(OVERHEAD + element.len());
            for pattern in &self.gets {
                let value = pattern.fetch(db, element, &mut key);
                room = room.checked_sub(OVERHEAD + value.map_or(0, <[u8]>::len)).ok_or(Error::STRING_TOO_LONG)?;
                visit(value)?;
            }
        }
        Ok(())
    }
}

fn number(weight: &[u8]) -> Outcome<f64> {
    // Adding zero takes the sign off a zero.
    let number = parse::float(weight).map(|number| number + 0.0);
    number.map_err(|_| Error::new("ERR One or more scores can't be converted into double"))
}

/// Sorts `items` and keeps the first `count`, without putting the others in order.
pub(super) fn keep_first<T>(items: &mut Vec<T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) {
    if count < items.len() {
        items.select_nth_unstable_by(count, &compare);
        items.truncate(count);
    }
    items.sort_unstable_by(compare);
}

impl<'a> Pattern<'a> {
    fn parse(word: &'a [u8]) -> Self {
        let Some(star) = memchr::memchr(b'*', word) else {
            return if word == b"#" { Self::Element } else { Self::Nothing };
        };
        let before = &word[..star];
        let rest = &word[star + 1..];
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => Self::Key { before, after: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Self::Key { before, after: rest, field: None },
        }
    }

    /// The keys that a pattern forms are not among the command's, so admission has not seen them.
    fn check(self, db: &Db, key: &[u8], option: &str) -> Outcome<Self> {
        let Self::Key { before, .. } = self else { return Ok(self) };
        // A log may be from before the node had `cluster-enabled`.
        let has_slots = db.is_sharded() && !db.is_replaying();
        if has_slots && (hash_tag(before).is_none() || key_slot(before) != key_slot(key)) {
            let reason = "in Cluster mode when keys formed by the pattern may be in different slots";
            return Err(format!("ERR {option} option of SORT denied {reason}.").into());
        }
        Ok(self)
    }

    /// `key` is room to work in.
    fn fetch<'d>(self, db: &'d mut Db, element: &'d [u8], key: &mut Vec<u8>) -> Option<&'d [u8]> {
        self.resolve(element, key, db.horizon(), |key| {
            if let Self::Key { field: Some(name), .. } = self {
                reap_field(db, key, name);
            }
            db.entry(key)
        })
    }

    fn resolve<'d>(
        self,
        element: &'d [u8],
        key: &mut Vec<u8>,
        horizon: Millis,
        look_up: impl FnOnce(&[u8]) -> Option<&'d Entry>,
    ) -> Option<&'d [u8]> {
        let Self::Key { before, after, field } = self else { return matches!(self, Self::Element).then_some(element) };
        key.clear();
        [before, element, after].into_iter().for_each(|part| key.extend_from_slice(part));
        let entry = look_up(key)?;
        match field {
            Some(name) => Some(Live { stored: entry.value()?, horizon }.get(name)?.value),
            None => Some(entry.value::<Str>()?.bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use picket_commands::routes::{Route, Routes};
    use picket_protocol::slot::SlotSet;

    use crate::store::keyspace::Layout;
    use crate::testing::{Fixture, check};

    #[test]
    fn elements_sort_as_numbers_or_as_text() {
        check(
            r#"RPUSH l 10 9 -0.5 9.0 => 4
            SORT l => ["-0.5", "9", "9.0", "10"]
            SORT l ALPHA DESC LIMIT 1 2 => ["9", "10"]
            SORT l BY nosort DESC LIMIT 1 9223372036854775807 => ["-0.5", "9", "10"]
            SORT l LIMIT 9 1 => []
            SADD s 1e400 => 1
            SORT s => -ERR One or more scores can't be converted into double
            RPUSH blank "" => 1
            SORT blank => -ERR One or more scores can't be converted into double
            DEL s blank
            SADD s b c a => 3
            SORT s => -ERR One or more scores can't be converted into double
            SORT s BY nosort STORE l => 3
            LRANGE l 0 -1 => ["a", "b", "c"]
            ZADD z 1 b 2 a 3 c => 3
            SORT_RO z BY nosort DESC LIMIT 0 2 => ["c", "a"]
            SORT_RO z STORE l => -ERR syntax error
            SORT none STORE l => 0
            DBSIZE => 2"#,
        );
    }

    #[test]
    fn patterns_read_strings_and_fields_that_are_still_there() {
        check(
            r#"SADD s c b a => 3
            MSET w:a 3 w:b 2
            SET w:c 9 PX 5
            HSET h:b name Bo
            SORT s BY w:* GET # GET h:*->name GET plain => ["b", "Bo", nil, "a", nil, nil, "c", nil, nil]
            SORT s BY h:*->name ALPHA DESC => ["b", "a", "c"]
            +10ms
            SORT s BY w:* GET w:* STORE out => 3
            LRANGE out 0 -1 => ["", "2", "3"]"#,
        );
    }

    #[test]
    fn patterns_cannot_multiply_a_value_without_bound() {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| settings.proto_max_bulk_len = 30);
        fixture.check(
            "RPUSH l 1 1 1 1 1
            SET k1 0123456789
            SORT l STORE out => 5
            SORT l GET k* STORE out => -ERR string exceeds maximum allowed size (proto-max-bulk-len)",
        );
    }

    #[test]
    fn in_a_cluster_patterns_must_stay_in_the_slot() {
        let (mut fixture, mut routes) = (Fixture::with_layout(Layout::Slots), Routes::default());
        routes.set(&SlotSet::all(), Route::Serve);
        fixture.engine.set_routes(routes);
        fixture.check(
            r#"RPUSH {a}l 1 => 1
            SORT {a}l BY {a}w* GET # => ["1"]
            SORT {a}l BY {b}w* => -ERR BY option of SORT denied in Cluster mode...
            SORT {a}l GET *{a} => -ERR GET option of SORT denied in Cluster mode..."#,
        );
    }
}
